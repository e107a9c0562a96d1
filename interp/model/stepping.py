"""A run on the NumPy definitions, one node of the user's file at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, TypeAlias

from interp.ir.graph import Graph, Value, last_uses
from interp.ir.types import Data, as_plain, read_only
from interp.model.file_nodes import FileNode, file_nodes
from interp.ops.operator import RunBody
from interp.support.deadline import check_deadline


class Frame(NamedTuple):
    """One run of a subgraph."""

    node: str
    """The label of the node that holds the subgraph."""
    subgraph: str
    iteration: int | None
    """The iteration, counted from 0, or None for a branch."""

    def __str__(self) -> str:
        which = self.subgraph if self.iteration is None else f"iteration {self.iteration}"
        return f"{self.node}, {which}"


def frame_of(node: FileNode, subgraph: str, earlier_runs: int) -> Frame:
    return Frame(node.label, subgraph, earlier_runs if subgraph == "body" else None)


SubgraphPath: TypeAlias = tuple[Frame, ...]


@dataclass(frozen=True)
class Step:
    """A node that has run. Its arrays are read-only, and go by their names in the file."""

    label: str
    operator: str
    name: str
    inputs: dict[str, Any] = field(repr=False)
    outputs: dict[str, Any] = field(repr=False)
    path: SubgraphPath = ()
    """The subgraphs that it lies in, outermost first."""

    @property
    def iteration(self) -> int | None:
        """The iteration of the innermost loop around the node."""
        counts = (frame.iteration for frame in reversed(self.path))
        return next((count for count in counts if count is not None), None)

    def __str__(self) -> str:
        return show_location(self.label, self.path)


def show_location(label: str, path: SubgraphPath) -> str:
    return " in ".join([label, *map(str, reversed(path))])


class Execution(NamedTuple):
    node: FileNode
    inputs: list[Data]
    outputs: list[Data]
    path: SubgraphPath

    def step(self) -> Step:
        node = self.node
        inputs, outputs = _named(node.inputs, self.inputs), _named(node.outputs, self.outputs)
        return Step(node.label, node.operator, node.name, inputs, outputs, self.path)


def _named(values: list[Value], data: list[Data]) -> dict[str, Data]:
    return {value.name: _protected(x) for value, x in zip(values, data, strict=True) if value.name}


def _protected(data: Data) -> Data:
    """Return a view or a copy of `data`, through which the run cannot be changed."""
    if isinstance(data, list):
        return list(map(_protected, data))
    return dict(data) if isinstance(data, dict) else read_only(data)


class Stepper:
    """An interpreter that calls `visit` after each node, and so after those of its subgraphs."""

    def __init__(self, visit: Callable[[Execution], object]) -> None:
        self._visit = visit
        self._schedule = cache(_schedule)

    def run(self, graph: Graph, inputs: Sequence[Data], path: SubgraphPath = ()) -> list[Data]:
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

    def _entering(self, node: FileNode, path: SubgraphPath) -> RunBody:
        runs = itertools.count()

        def run_body(body: Graph, inputs: Sequence[Data]) -> list[Data]:
            name = next((key for key, each in node.subgraphs.items() if each is body), "body")
            return self.run(body, inputs, (*path, frame_of(node, name, next(runs))))

        return run_body


def _schedule(graph: Graph) -> list[tuple[FileNode, list[Value]]]:
    nodes = file_nodes(graph)
    dead = last_uses([(*node.inputs, *node.outputs) for node in nodes], set(graph.outputs))
    return list(zip(nodes, dead, strict=True))


class _Closed(BaseException):
    """The signal that unwinds a run whose iterator was closed."""


def steps(graph: Graph, inputs: Sequence[Data]) -> Iterator[Step]:
    """Run each node when its step is asked for.

    An operator runs its subgraphs by calling back, and a generator cannot pause inside such a call.
    A thread can. Only one of the two threads runs at any time.
    """
    items: SimpleQueue[Step | BaseException | None] = SimpleQueue()
    resume: SimpleQueue[bool] = SimpleQueue()

    def pause(done: Execution) -> None:
        items.put(done.step())
        if not resume.get():
            raise _Closed

    def work() -> None:
        try:
            Stepper(pause).run(graph, inputs)
            items.put(None)
        except _Closed:
            pass
        except BaseException as error:
            items.put(error)

    Thread(target=copy_context().run, args=[work], name="interp-steps", daemon=True).start()
    try:
        while isinstance(item := items.get(), Step):
            yield item
            resume.put(True)
    finally:
        resume.put(False)
    if item is not None:
        raise item
