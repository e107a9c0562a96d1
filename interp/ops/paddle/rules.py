"""Where Paddle's classic rules and its current ones differ. `docs/paddle.md` has the same table.

The classic rules are those of Paddle's fluid era, and the current ones those of Paddle 3.3.1.
"auto" accepts what either accepts. Where they answer differently, it takes the answer that the
file stores as the result's type, or else that of the Paddle which wrote the file.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType

Choice: TypeAlias = Literal["auto", "classic", "current"]
Version: TypeAlias = tuple[int, int, int]
_Answer = TypeVar("_Answer")

_FIRST_CURRENT: Version = (2, 5, 0)


class Stored(NamedTuple):
    """The type that a file gives a tensor. A size of -1 is unknown."""

    dtype: DType
    dims: tuple[int, ...]
    lod_levels: int = 0
    is_array: bool = False
    """Whether the variable is a list of such tensors."""


class Accepted(NamedTuple):
    empty_dim: bool
    """A reduction's `dim` may be empty, and then means all axes."""
    repeated_dim: bool
    scalar_input: bool
    """A tensor of rank 0 may be reduced along axis 0 or -1."""
    numbers_as_truth: bool
    """`reduce_all` and `reduce_any` take any dtype."""
    two_way_broadcast: bool
    """X may have the lower rank, and its sizes of 1 are stretched too."""
    shift_at_equal_rank: bool
    """A Y of X's rank moves to `axis`, if only its trailing 1s then hang over."""
    any_axis_at_equal_shape: bool
    mixed_floats: bool
    unstack_any_dtype: bool


_CLASSIC = Accepted(
    empty_dim=False,
    repeated_dim=True,
    scalar_input=False,
    numbers_as_truth=False,
    two_way_broadcast=False,
    shift_at_equal_rank=True,
    any_axis_at_equal_shape=False,
    mixed_floats=False,
    unstack_any_dtype=False,
)
_CURRENT = Accepted(*(not classic for classic in _CLASSIC))
_ACCEPTED = {"classic": _CLASSIC, "current": _CURRENT, "auto": Accepted(*[True] * len(_CLASSIC))}

CLASSIC_UNSTACK_DTYPES = (FLOAT32, FLOAT64, INT32, INT64)


@dataclass(frozen=True)
class Rules:
    choice: Choice = "classic"
    version: Version = (0, 0, 0)
    stored: Stored | None = None
    """The type that the file gives the operation's result."""

    @property
    def accepts(self) -> Accepted:
        return _ACCEPTED[self.choice]

    @property
    def shape_without_axes(self) -> tuple[int, ...]:
        """The shape of a result that has lost all its axes."""
        return self._answer((1,), (), self.stored and self.stored.dims)

    def reduction_dtype(self, x: DType, out_dtype: DType | None, *, is_sum: bool) -> DType:
        """Return the dtype that a numeric reduction casts its input to, and gives its result."""
        classic = x if out_dtype is None else out_dtype
        current = INT64 if is_sum and out_dtype is None and x in (BOOL, INT32) else classic
        return self._answer(classic, current if is_sum else x, self.stored and self.stored.dtype)

    @property
    def reductions_keep_lod(self) -> bool:
        """Whether LoD passes a reduction that leaves axis 0. Files often omit a result's levels."""
        return self._answer(True, False, True if self.stored and self.stored.lod_levels else None)

    @property
    def samples_as_paddle_3(self) -> bool:
        """Whether halves round to even, scales are float64, and 1-D/3-D resizes centre size 1."""
        return self._is_paddle_3

    @property
    def shares_ties(self) -> bool:
        """Whether the inputs that tie for a maximum or a minimum share its gradient equally."""
        return self._is_paddle_3

    @property
    def obeys_in_dtype(self) -> bool:
        """Whether a reduction's gradient has the dtype `in_dtype`, rather than its input's."""
        return self._answer(True, False, None)

    @property
    def _is_paddle_3(self) -> bool:
        return self.choice == "current" or (self.choice == "auto" and self.version >= (3, 0, 0))

    def _answer(self, classic: _Answer, current: _Answer, stored: object) -> _Answer:
        if self.choice != "auto":
            return classic if self.choice == "classic" else current
        if stored is not None and stored in (classic, current):
            return classic if stored == classic else current
        return classic if self.version < _FIRST_CURRENT else current

    def __repr__(self) -> str:
        return self.choice
