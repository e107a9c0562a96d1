"""A rewrite: a pattern, and a function that builds the replacement of a match or declines."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from interp.ops.tensor import Tensor
from interp.passes.fusion.patterns import Match, Pattern

_Build: TypeAlias = Callable[[Match], Tensor | None]

WIDE_FLOATS = ("float32", "float64")
"""The floats that may be reordered. Narrower ones overflow and round so readily that it shows."""
FLOATS = (*WIDE_FLOATS, "float16", "bfloat16")
SENSITIVE = "a change of rounding could affect a comparison, a selection or the like"
ENLARGED = "an operand broadcasts the result to a larger shape"


class Declined(Exception):  # noqa: N818
    """A fusion leaves a match alone. The message is the reason, for `interp inspect --fusions`."""


class Rewrite(NamedTuple):
    pattern: Pattern
    build: _Build
    dtypes: Collection[str] | None
    name: str


def rewrite(pattern: Pattern, dtypes: Collection[str] | None = None) -> Callable[[_Build], Rewrite]:
    """Make a function the rewrite of values that match `pattern`. Users see the function's name.

    It returns the replacement, or declines by returning None or raising `Declined`. A rewrite that
    changes rounding names the `dtypes` that it is for, and is never applied to a sensitive value.
    """
    return lambda build: Rewrite(pattern, build, dtypes, build.__name__.replace("_", " "))
