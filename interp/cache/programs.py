"""A model's programs in the cache, which spare planning and packing.

They form a tree, as specialisations do: each is filed under the graph or the specialisation that
leads to it, and refers to the values and nodes of those.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from interp.cache.entries import UNSTORABLE, read_sections, write_sections
from interp.cache.graphs import GraphCache, Obstacle, Table
from interp.cache.keys import digest_of, key_of
from interp.cache.weights import is_large
from interp.ir.dtypes import Array
from interp.program.calls import Sizes
from interp.program.decoding import decoded
from interp.program.encoding import Encoding
from interp.program.program import Program, estimated_sizes
from interp.program.view import Buffer
from interp.runtime.plan_cache import PlanCache, Planned
from interp.support.errors import FormatError
from interp.support.folders import cache_folder
from interp.support.properties import cached_property

_Fact = TypeVar("_Fact")
_SLOTS = 16
"""The specialisations that are stored for inputs of the same types."""
_MAX_DEPTH = 64
"""The segments in a row that are stored. Each refers to all before it."""


class ProgramCache(PlanCache):
    """The stored specialisations of one plan, which `path` tells from the others after `outer`."""

    def __init__(
        self, graph: GraphCache, outer: Table | None = None, path: Any = (), depth: int = 0
    ) -> None:
        """`outer` is the specialisation before this one, if that is stored and there is one."""
        super().__init__(cache_folder())
        self.graph, self._outer, self._path, self._depth = graph, outer, path, depth
        self._has_planned = False

    def within(self, *key: object) -> ProgramCache:
        return ProgramCache(self.graph, self._outer, (*self._path, *key), self._depth)

    def find(self, sizes: Sizes) -> tuple[Planned, PlanCache] | None:
        for sections in filter(None, (read_sections(name, 3) for name in self._names())):
            with suppress(FormatError):  # Some of its weights are gone or damaged.
                if found := self._decoded(sections, sizes):
                    return found
        return None

    def remembered(self, name: str, infer: Callable[[], list[_Fact]]) -> list[_Fact]:
        if not (table := self.graph.stored_table):  # Looking at a model does not store it.
            return infer()
        key = key_of(self.graph.seed, table.digest, name)
        with suppress(FormatError):
            if sections := read_sections(key, 1):
                return decoded(sections[0], list, table.scope)[0]
        self.require_weights()
        facts = infer()
        with suppress(*UNSTORABLE):
            write_sections(key, [Encoding(facts, table.scope).to_bytes()])
        return facts

    def require_weights(self) -> None:
        self.graph.require_weights()

    def planning(self) -> AbstractContextManager[object]:
        self._has_planned = True
        self.graph.require_weights(again=self._depth < _MAX_DEPTH)
        return super().planning()

    def shared(self, constant: Array, *, dense: bool) -> Array | None:
        if not is_large(constant):
            return None
        usable = np.require(constant, None, ["C", "A"] if dense else ["A"])
        return self.graph.weights.stored(usable)

    def add(self, planned: Planned, constants: dict[Buffer, Array]) -> PlanCache:
        graph, table = self.graph, None
        if not all(map(graph.weights.locate, filter(is_large, constants.values()))):
            graph.note(Obstacle.NO_ROOM)
        elif not self._key:
            graph.note(Obstacle.NOT_DATA if self._depth < _MAX_DEPTH else Obstacle.DEPTH)
        elif not graph.is_intact:
            graph.note(Obstacle.CHANGED)
        else:
            program = replace(planned.program, contents={**planned.program.contents, **constants})
            try:
                table = self._store(self._key, planned._replace(program=program))
            except UNSTORABLE:
                graph.note(Obstacle.NOT_DATA)
        return self._next(table)

    def settle(self) -> None:
        self.graph.watch_weights()
        if self._has_planned and self._depth < _MAX_DEPTH:
            self.graph.release_weights()

    @cached_property
    def _key(self) -> Table | None:
        """The table of the path to this plan. Its digest names the plan's entries."""
        outer = self._outer if self._depth else self.graph.table()
        with suppress(*UNSTORABLE):
            if outer and self._depth < _MAX_DEPTH:
                path = Encoding(self._path, outer.scope)
                return Table(key_of(self.graph.seed, outer.digest, path.to_bytes()), path.scope)
        return None

    def _names(self) -> list[str]:
        return [f"{self._key.digest}-{slot}" for slot in range(_SLOTS)] if self._key else []

    def _decoded(
        self, sections: list[memoryview], sizes: Sizes
    ) -> tuple[Planned, PlanCache] | None:
        assert self._key
        outer, weights = self._key.scope, self.graph.weights
        (guards, expected), _ = decoded(sections[0], tuple, outer)
        estimates = estimated_sizes(sizes)
        if not (all(g.holds(sizes) for g in guards) and all(g.holds(estimates) for g in expected)):
            return None
        (inputs, remainder), scope = decoded(sections[1], tuple, outer, weights.checked)
        program, _ = decoded(sections[2], Program, outer, weights.checked)
        table = Table(self._digest(sections[1]), scope)
        return Planned(guards, inputs, program, remainder), self._next(table)

    def _store(self, key: Table, planned: Planned) -> Table:
        """Write an entry, in the slot of one that it replaces, or else in a free one."""
        guards, inputs, program, remainder = planned
        locate = self.graph.weights.locate_or_store
        conditions = Encoding((guards, program.expected), key.scope).to_bytes()
        rest = Encoding((inputs, remainder), key.scope, locate, shares_all=True)
        sections = [conditions, rest.to_bytes(), Encoding(program, key.scope, locate).to_bytes()]
        names = self._names()
        held = ((name, read_sections(name, 3)) for name in names)
        fitting = (name for name, old in held if old is None or old[0] == conditions)
        name = next(fitting, names[int(self._digest(conditions), 16) % _SLOTS])
        if not write_sections(name, sections, self.graph.weights.file_names):
            self.graph.note(Obstacle.NO_ROOM)
        return Table(self._digest(sections[1]), rest.scope)

    def _digest(self, section: bytes | memoryview) -> str:
        assert self._key
        seed = self.graph.seed
        return digest_of(seed, (self._key.digest + digest_of(seed, section)).encode())

    def _next(self, table: Table | None) -> ProgramCache:
        return ProgramCache(self.graph, table, (), self._depth + 1)
