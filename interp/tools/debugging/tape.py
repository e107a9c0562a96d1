"""The part of a run that holds non-finite values, kept so that they can be followed backwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from interp.ir.graph import Graph, Value
from interp.ir.types import Data
from interp.model.stepping import Execution, Path, Walker

from .elements import Element, is_finite
from .probing import responsible


@dataclass(eq=False)
class Call:
    """One run of a graph or a subgraph."""

    graph: Graph
    outputs: list[Data] = field(default_factory=list)
    records: dict[Value, Record] = field(default_factory=dict)
    """For each value that is not finite, the node that made it."""
    caller: Record | None = None
    """The node that ran this subgraph."""
    number: int = 0
    """How many runs of subgraphs that node made before."""

    def output(self, position: int, element: Element) -> Place:
        return Place(self, self.graph.outputs[position], self.outputs[position], element)


class Place(NamedTuple):
    """An element of a value in a run."""

    call: Call
    value: Value
    data: Data
    element: Element


@dataclass(eq=False)
class Record:
    """A node that has run: a function of its inputs and of what its subgraphs gave."""

    done: Execution
    within: Call
    calls: list[Call]

    def cause(self, place: Place) -> Place | None:
        """Where an output of the node, or an input of a subgraph's run, got that element from."""
        is_output = place.call is self.within
        before = len(self.calls) if is_output else place.call.number
        for source in self._sources(self.calls[max(before - 1, 0) : before], place.element):
            if source.data is place.data:  # So a long loop is not replayed for each iteration.
                return source
        index = (self.done.node.outputs if is_output else place.call.graph.inputs).index(
            place.value
        )
        sources = list(self._sources(self.calls[:before], place.element))
        found = responsible(
            lambda data: self._replay(data, before)[index],
            [source.data for source in sources],
            place.data,
            place.element,
        )
        return found and sources[found[0]]._replace(element=found[1])

    def _sources(self, calls: list[Call], element: Element) -> Iterator[Place]:
        for value, data in zip(self.done.node.inputs, self.done.inputs, strict=True):
            yield Place(self.within, value, data, element)
        for call in calls:
            yield from (call.output(position, element) for position in range(len(call.outputs)))

    def _replay(self, sources: list[Data], runs: int) -> list[Data]:
        """The node's outputs, or what it hands to a subgraph after so many runs of them."""
        count = len(self.done.inputs)
        answers, calls = iter(sources[count:]), iter(self.calls[:runs])

        def answer(_: Graph, inputs: Sequence[Data]) -> list[Data]:
            if (call := next(calls, None)) is None:
                raise _Reached(list(inputs))
            return [next(answers) for _ in call.outputs]

        try:
            return self.done.node.run(sources[:count], answer)
        except _Reached as reached:
            return reached.args[0]


class _Reached(Exception):  # noqa: N818
    """A replay has come to the run of a subgraph that it was looking for."""


class Recorder(Walker):
    def __init__(self) -> None:
        super().__init__(self._note)
        self._open: list[Call] = []
        self._finished: list[list[Call]] = [[]]
        """For each depth, the runs that wait for the node which made them to end."""

    def record(self, graph: Graph, inputs: Sequence[Data]) -> Call:
        self.run(graph, inputs)
        return self._finished[0].pop()

    def run(self, graph: Graph, inputs: Sequence[Data], path: Path = ()) -> list[Data]:
        self._open.append(call := Call(graph))
        self._finished.append([])
        call.outputs = super().run(graph, inputs, path)
        if is_finite(call.outputs):
            call.records.clear()
        self._finished.pop()
        self._finished[-1].append(self._open.pop())
        return call.outputs

    def _note(self, done: Execution) -> None:
        record = Record(done, self._open[-1], self._finished[-1])
        self._finished[-1] = []
        for number, call in enumerate(record.calls):
            call.caller, call.number = record, number
        for value, data in zip(done.node.outputs, done.outputs, strict=True):
            if value not in record.within.graph.inputs and not is_finite(data):
                record.within.records[value] = record


def trail(place: Place) -> Iterator[tuple[Record | None, Place]]:
    """From `place` back to the first place that holds the value, each with the node that filled it.

    The last has no node if it is a weight or an input of the model.
    """
    found: Place | None = place
    while found:
        record = found.call.records.get(found.value)
        if not record and found.value in found.call.graph.inputs:
            record = found.call.caller
        yield record, found
        found = record.cause(found) if record else None
