"""What a plan asks of a cache that outlives the process. `interp.cache` has the one on disk."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from interp.ir.dtypes import Array
from interp.ir.graph import Value
from interp.ir.guards import Guard
from interp.passes.results import Remainder
from interp.program.calls import Sizes
from interp.program.program import Program
from interp.program.view import Buffer
from interp.support.folding import folding_budget

_Fact = TypeVar("_Fact")


class Planned(NamedTuple):
    """A specialisation as plain data, before it is linked."""

    guards: list[Guard]
    inputs: list[Value]
    program: Program
    remainder: Remainder


class PlanCache:
    """The specialisations of one plan. This class keeps none, and its subclass does."""

    def __init__(self, spill_folder: Path | None = None) -> None:
        """`spill_folder` may take a very large model's copies of weights for a while."""
        self._spill_folder = spill_folder

    def within(self, *key: object) -> PlanCache:
        """Return the part of the cache for one of several plans, or for inputs of some types."""
        return self

    def for_other_graphs(self) -> PlanCache:
        """Return the cache of a graph that is made from this one's, which stores nothing."""
        return PlanCache(self._spill_folder)

    def find(self, sizes: Sizes) -> tuple[Planned, PlanCache] | None:
        """Return a specialisation that suits `sizes`, and the cache of the plans it leads to."""
        return None

    def remembered(self, name: str, infer: Callable[[], list[_Fact]]) -> list[_Fact]:
        """Return some facts that follow from the graph alone, as stored or else inferred."""
        return infer()

    def require_weights(self) -> None:
        """Make sure of the graph's weights, which a stored program runs without."""

    def planning(self) -> AbstractContextManager[object]:
        """Return the context in which a plan may read weights, and make copies of them."""
        return folding_budget(self._spill_folder)

    def shared(self, constant: Array, *, dense: bool) -> Array | None:
        """Return a program's constant in memory that processes share, if it belongs there."""
        return None

    def add(self, planned: Planned, constants: dict[Buffer, Array]) -> PlanCache:
        """Store a specialisation with its linked constants, and return what `find` would."""
        return self

    def settle(self) -> None:
        """Free the memory that only planning needed."""


NO_CACHE = PlanCache()
