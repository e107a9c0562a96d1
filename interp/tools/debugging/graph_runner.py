"""One side of a comparison: a graph, its inputs, and an engine that runs any part of it.

A *group* is a node whose results both sides have, with the nodes before it that only this side has.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

import numpy as np

from interp.formats.source import Source
from interp.ir.graph import Graph, Value, last_uses, nodes_behind
from interp.ir.types import UNKNOWN, Data, Type, type_of, without_contents
from interp.model.extraction import copy_graph
from interp.model.file_nodes import FileNode, file_nodes
from interp.model.model import Model
from interp.ops.semantics import with_label
from interp.runtime.backend import Runner
from interp.support.cache import LruCache
from interp.support.errors import Error
from interp.support.properties import cached_property

UNOPTIMIZED, ONNX_RUNTIME = "unoptimized", "onnxruntime"
_MAX_SHARED_PLANS = 256
_MAX_SHARED_CONSTANT = 64


class Engine(Protocol):
    def exposes(self, name: str) -> bool:
        """Return whether a value can be an input and an output of a part."""

    def prepare(self, part: Graph, types: dict[Value, Type], *, isolated: bool) -> Runner:
        """Return a function that runs `part`. If `isolated`, it is one group out of its context."""

    def inside(self, node: FileNode, subgraph: str) -> Engine:
        """Return the engine for a subgraph."""


class InterpEngine(NamedTuple):
    model: Model

    def exposes(self, name: str) -> bool:
        return True

    def prepare(self, part: Graph, types: dict[Value, Type], *, isolated: bool) -> Runner:
        # The model's inputs keep their symbols, so the whole is planned as a user's run is.
        declared = {v: v.type for v in part.inputs if v.type != UNKNOWN}
        source = Source(copy_graph(part, types | declared), self.model.source.format)
        run, names = self.model.derived(source).run, [value.name for value in part.inputs]
        return lambda data: list(run(dict(zip(names, data, strict=True))).values())

    def inside(self, node: FileNode, subgraph: str) -> Engine:
        return self


class GraphRunner:
    """A graph on an engine. `given` holds the values that every run starts from."""

    def __init__(
        self, role: str, model: Model, engine: Engine, graph: Graph, data: Sequence[Data]
    ) -> None:
        self.role, self.model, self.engine = role, model, engine
        own = set(model.source.graph.inputs)
        self.graph = copy_graph(graph, {v: v.type if v in own else UNKNOWN for v in graph.inputs})
        _name_uniquely(self.graph)
        self.given = dict(zip(self.graph.inputs, data, strict=True))
        self._shared: LruCache[Runner] = LruCache(_MAX_SHARED_PLANS)
        """The plans of small groups, by structure, since a deep model repeats the same few."""
        self._latest: LruCache[Runner] = LruCache(1)
        """The last other plan. It may hold packed weights, and runs twice in a row at most."""

    @cached_property
    def nodes(self) -> list[FileNode]:
        return file_nodes(self.graph)

    @cached_property
    def varying(self) -> set[Value]:
        """The values that depend on an input or a random node. All others are constant."""
        found = set(self.graph.inputs)
        for node in self.graph.nodes:
            if node.op.is_random or not found.isdisjoint(node.operands):
                found.update(node.outputs)
        return found

    def inside(self, node: FileNode, subgraph: str) -> GraphRunner:
        """Return the runner for a subgraph. Its caller sets `given` before each run."""
        body, engine = node.subgraphs[subgraph], self.engine.inside(node, subgraph)
        return GraphRunner(self.role, self.model, engine, body, [None] * len(body.inputs))

    def run(self, part: Graph, data: Sequence[Data], *, isolated: bool = False) -> list[Data]:
        known = dict(zip(part.inputs, data, strict=True))
        if wanted := [v for v in dict.fromkeys(part.outputs) if v.producer and v not in known]:
            with errors_of(self.role):
                results = self._results(Graph(part.inputs, part.nodes, wanted), data, isolated)
            known.update(zip(wanted, results, strict=True))
        return [known.get(value, value.constant) for value in part.outputs]

    def _results(self, part: Graph, data: Sequence[Data], isolated: bool) -> list[Data]:
        types = [without_contents(type_of(x)) for x in data]

        def prepare() -> Runner:
            typed = dict(zip(part.inputs, types, strict=True))
            return self.engine.prepare(part, typed, isolated=isolated)

        if isolated and (structure := _structural_key(part)):
            with suppress(Error):  # Its message would name the nodes of another group.
                return self._shared.get((structure, *types), prepare)(data)
        key = isolated, *part.inputs, *types, *part.outputs
        return self._latest.get(key, prepare)(data)

    def compute(self, outputs: Sequence[Value], known: Mapping[Value, Data]) -> list[Data]:
        """Compute `outputs` in one run, from the model's inputs and `known`."""
        known = {**self.given, **known}
        part = part_between(known, outputs)
        return self.run(part, [known[value] for value in part.inputs])

    def groups(self, shared: Collection[Value]) -> list[Graph]:
        """Cut the graph at the values that are `shared` with the other side."""
        known, found = {*self.given, *(value for value in shared if value.producer)}, []
        for node in self.nodes:
            if outputs := [v for v in node.outputs if v in shared and v not in self.given]:
                before = part_between(known, node.inputs)
                found.append(Graph(before.inputs, before.nodes + node.nodes, outputs))
        return found

    def walk(self, groups: list[Graph]) -> Iterator[GroupResult]:
        """Run the groups in turn. A value is held only until its last use."""
        known = dict(self.given)
        uses = last_uses([(*group.inputs, *group.outputs) for group in groups])
        for group, dead in zip(groups, uses, strict=True):
            given = [known[value] for value in group.inputs]
            results = self.run(group, given, isolated=True)
            known.update(zip(group.outputs, results, strict=True))
            yield GroupResult(group, given, results, dead)
            for value in dead:
                del known[value]


class GroupResult(NamedTuple):
    group: Graph
    inputs: list[Data]
    outputs: list[Data]
    dead: list[Value]
    """The values that no later group reads."""


@contextmanager
def errors_of(role: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise with_label(role, error) from error


def _structural_key(part: Graph) -> Hashable | None:
    """Return a key that ignores names, or None if the plan must not be shared."""
    numbers = {value: number for number, value in enumerate(part.values())}
    constants = {n: value.constant for value, n in numbers.items() if value.constant is not None}
    if any(x.size > _MAX_SHARED_CONSTANT or x.dtype.hasobject for x in constants.values()):
        return None
    if any(node.op.bodies or node.op.is_random for node in part.nodes):
        return None
    return (
        tuple(value.type for value in part.inputs),
        tuple((n, x.dtype, x.shape, x.tobytes()) for n, x in constants.items()),
        tuple(
            (node.op.key(), tuple(v and numbers[v] for v in node.inputs), len(node.outputs))
            for node in part.nodes
        ),
        tuple(numbers[value] for value in part.outputs),
    )


def part_between(known: Collection[Value], outputs: Sequence[Value]) -> Graph:
    """Return the part that computes `outputs` from those of `known` that it needs."""
    nodes = nodes_behind(outputs, known)
    read = dict.fromkeys([*(value for node in nodes for value in node.operands), *outputs])
    return Graph([value for value in read if value in known], nodes, list(outputs))


def cast_like(data: Data, own: Data) -> Data:
    if isinstance(data, np.ndarray) and isinstance(own, np.ndarray):
        with np.errstate(all="ignore"):
            return data.astype(own.dtype, copy=False)
    return data


def _name_uniquely(graph: Graph) -> None:
    """Give values the unique names that engines need. A subgraph's may lack one or share it."""
    edge, seen = {*graph.inputs, *graph.outputs}, Counter[str]()
    for value in graph.values():
        if (value.producer or value in graph.inputs) and (value.name or value in edge):
            seen[value.name] += 1
            if not value.name or seen[value.name] > 1:
                value.name = f"{value.name}@{seen[value.name]}"
