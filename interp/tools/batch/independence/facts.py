"""What the proof knows of a value: how it relates, in a batch, to each row's run alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from interp.ir.dims import Dim, substitute, symbol, symbols_of
from interp.ir.graph import Graph
from interp.ir.types import SequenceType, TensorType, Type

BATCH = symbol("rows of the batch")
"""The batch size, unless the model fixes it."""


class Whole(Enum):
    """The roles of values that belong to no row."""

    SHARED = "is the same in the batch and in each row's run alone"
    SIZES = "is a small tensor of known dims, some of which depend on the batch size"


SHARED, SIZES = Whole.SHARED, Whole.SIZES


@dataclass(frozen=True)
class Rows:
    """Seen as [outer, batch, inner], `axis` holds at `[:, i, :]` what row `i` gets alone.

    In a sequence of tensors that holds for each item. A sequence of maps has one for each row.
    """

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Numbered:
    """Indices as in `rows`, except that row `i` holds `i * step` more than it does alone."""

    rows: Rows
    step: Dim


@dataclass(frozen=True)
class Coordinates:
    """Tuples of indices as in `rows`. Each starts with the number of its row, which is 0 alone."""

    rows: Rows


@dataclass(frozen=True)
class Padded:
    """A list of tokens for each row, filled up with `pad` to the longest in the batch."""

    pad: str


@dataclass(frozen=True)
class Mixed:
    """Nothing is proved of the contents. `label` names the node at which the proof stopped."""

    label: str


Role: TypeAlias = Whole | Rows | Numbered | Coordinates | Padded | Mixed


class Fact(NamedTuple):
    type: Type
    role: Role
    bounds: tuple[Dim, Dim] | None = None
    """The least and the greatest that an index can be in a row's run alone."""
    stretched: frozenset[int] = frozenset()
    """Axes along which it was broadcast."""

    @property
    def tensor(self) -> TensorType:
        require(isinstance(self.type, TensorType))
        return self.type  # type: ignore[return-value]


@dataclass(frozen=True)
class Step:
    """A node as a rule sees it."""

    op: Any
    inputs: Sequence[Fact | None]
    results: Sequence[Type]
    count: Dim
    """The batch size."""
    follow: Callable[[Graph, Sequence[Fact]], list[Fact]]
    """Gives the facts of a subgraph's outputs from those of its inputs."""

    @property
    def operands(self) -> list[Fact]:
        return [fact for fact in self.inputs if fact is not None]

    @property
    def types(self) -> list[Any]:
        return [fact.type if fact else None for fact in self.inputs]

    @property
    def result(self) -> TensorType:
        return Fact(self.results[0], SHARED).tensor


Rule: TypeAlias = Callable[[Step], Sequence[Role | None]]
"""Gives the role of each result, or None for one that mixes rows. It may raise `Unproved`."""


class Unproved(Exception):  # noqa: N818
    """A rule's precondition does not hold."""


def require(condition: object) -> None:
    if not condition:
        raise Unproved


def rows_of(fact: Fact | None) -> Rows:
    if fact is None or not isinstance(fact.role, Rows):
        raise Unproved
    return fact.role


def are_whole(facts: Sequence[Fact | None]) -> bool:
    return all(fact is None or isinstance(fact.role, Whole) for fact in facts)


def depends_on_batch(*dims: Dim | None) -> bool:
    return not symbols_of(dims).isdisjoint(BATCH.symbols)


def with_batch(dim: Dim, count: int) -> Dim:
    """Return `dim` for a batch of `count` rows."""
    return substitute(dim, dict.fromkeys(BATCH.symbols, count))


def fits(rows: Rows, type_: Type, count: Dim) -> bool:
    """Return whether the batch size is a factor of the rows' axis, and is in no other size."""
    if isinstance(type_, SequenceType):
        return not isinstance(type_.element, TensorType) or fits(rows, type_.element, count)
    if not isinstance(type_, TensorType) or rows.axis >= len(type_.dims or ()):
        return False
    size, others = type_.shape[rows.axis], type_.without_axis(rows.axis).shape
    if rows.outer == 0 or size % (rows.outer * count) != 0:
        return False
    return not depends_on_batch(size // count, *others)
