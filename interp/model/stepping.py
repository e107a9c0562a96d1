"""A run on the NumPy definitions, one node of the user's file at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interp.ir.graph import Graph, Value, last_uses
from interp.ir.types import Data, as_plain
from interp.model.file_nodes import FileNode, file_nodes
from interp.ops.operator import RunBody
from interp.support.deadline import check_deadline
from interp.support.lazily import lazily


class Frame(NamedTuple):
    """One run of a subgraph."""

    node: str
    """The label of the node that holds it."""
    subgraph: str
    iteration: int | None
    """Counted from 0. A branch has none."""

    def __str__(self) -> str:
        which = self.subgraph if self.iteration is None else f"iteration {self.iteration}"
        return f"{self.node}, {which}"


def frame_of(node: FileNode, subgraph: str, earlier_runs: int) -> Frame:
    return Frame(node.label, subgraph, earlier_runs if subgraph == "body" else None)


Path: TypeAlias = tuple[Frame, ...]


@dataclass(frozen=True)
class Step:
    """A node that has run. Its arrays are read-only, and go by their names in the file."""

    label: str
    operator: str
    name: str
    inputs: dict[str, Any] = field(repr=False)
    outputs: dict[str, Any] = field(repr=False)
    path: Path = ()
    """The subgraphs that it lies in, outermost first."""

    @property
    def iteration(self) -> int | None:
        """That of the innermost loop around it."""
        counts = (frame.iteration for frame in reversed(self.path))
        return next((count for count in counts if count is not None), None)

    def __str__(self) -> str:
        return located(self.label, self.path)


def located(label: str, path: Path) -> str:
    return " in ".join([label, *map(str, reversed(path))])


class Execution(NamedTuple):
    node: FileNode
    inputs: list[Data]
    outputs: list[Data]
    path: Path

    def step(self) -> Step:
        node = self.node
        inputs, outputs = _named(node.inputs, self.inputs), _named(node.outputs, self.outputs)
        return Step(node.label, node.operator, node.name, inputs, outputs, self.path)


def _named(values: list[Value], data: list[Data]) -> dict[str, Data]:
    return {value.name: _guarded(x) for value, x in zip(values, data, strict=True) if value.name}


def _guarded(data: Data) -> Data:
    """Whoever looks at a value cannot change the run by it."""
    if isinstance(data, np.ndarray):
        view = data.view()
        view.flags.writeable = False
        return view
    if isinstance(data, list):
        return list(map(_guarded, data))
    return dict(data) if isinstance(data, dict) else data


class Walker:
    """Runs graphs, and shows `visit` each node: one with subgraphs after the nodes inside it."""

    def __init__(self, visit: Callable[[Execution], object]) -> None:
        self._visit = visit
        self._schedule = cache(_schedule)

    def run(self, graph: Graph, inputs: Sequence[Data], path: Path = ()) -> list[Data]:
        check_deadline()  # A loop's body may have no nodes.
        known = dict(zip(graph.inputs, map(as_plain, inputs), strict=True))
        for node, dead in self._schedule(graph):
            check_deadline()
            given = [known.get(value, value.constant) for value in node.inputs]
            results = node.run(given, self._entering(node, path))
            self._visit(Execution(node, given, results, path))
            for value, result in zip(node.outputs, results, strict=True):
                known.setdefault(value, result)
            for value in dead:
                known.pop(value, None)
        return [known.get(value, value.constant) for value in graph.outputs]

    def _entering(self, node: FileNode, path: Path) -> RunBody:
        runs = itertools.count()

        def run_body(body: Graph, inputs: Sequence[Data]) -> list[Data]:
            name = next((key for key, each in node.subgraphs.items() if each is body), "body")
            return self.run(body, inputs, (*path, frame_of(node, name, next(runs))))

        return run_body


def _schedule(graph: Graph) -> list[tuple[FileNode, list[Value]]]:
    """Each node, with the values that are dead after it."""
    nodes = file_nodes(graph)
    dead = last_uses([(*node.inputs, *node.outputs) for node in nodes], set(graph.outputs))
    return list(zip(nodes, dead, strict=True))


def steps(graph: Graph, inputs: Sequence[Data]) -> Iterator[Step]:
    """A node runs when its step is asked for."""
    return lazily(lambda emit: Walker(lambda done: emit(done.step())).run(graph, inputs))
