"""Tracing a non-finite element back through a recorded run, to where it first appears.

No operator needs a rule for this. A node's non-finite input elements are replaced by a harmless
number, and put back until the result goes wrong again.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from interp.ir.graph import Graph, Value
from interp.ir.types import Data
from interp.model.stepping import Execution, Stepper, SubgraphPath
from interp.support.deadline import check_deadline
from interp.support.errors import Error
from interp.tools.elements import Element, arrays_in, is_finite, locate, non_finite, with_arrays

_HARMLESS = (1.0, 0.5)
"""Replacements for non-finite elements. Acosh needs the first, and Atanh the second."""


@dataclass(eq=False)
class GraphRun:
    graph: Graph
    outputs: list[Data] = field(default_factory=list)
    records: dict[Value, NodeRun] = field(default_factory=dict)
    """For each value that is not finite, the node that made it."""
    caller: NodeRun | None = None
    number: int = 0
    """How many subgraph runs the caller made before this one."""

    def output(self, position: int, element: Element) -> Location:
        return Location(self, self.graph.outputs[position], self.outputs[position], element)


class Location(NamedTuple):
    call: GraphRun
    value: Value
    data: Data
    element: Element


@dataclass(eq=False)
class NodeRun:
    """A node that has run: a function of its inputs and of what its subgraphs gave."""

    done: Execution
    within: GraphRun
    calls: list[GraphRun]

    def cause(self, at: Location) -> Location | None:
        """Find the source of an element of the node's output, or of its subgraph's input."""
        is_output = at.call is self.within
        before = len(self.calls) if is_output else at.call.number
        for source in self._sources(self.calls[max(before - 1, 0) : before], at.element):
            if source.data is at.data:  # So a long loop is not replayed for each iteration.
                return source
        index = (self.done.node.outputs if is_output else at.call.graph.inputs).index(at.value)
        sources = list(self._sources(self.calls[:before], at.element))
        found = _responsible_input(
            lambda data: self._replay(data, before)[index],
            [source.data for source in sources],
            at.data,
            at.element,
        )
        return found and sources[found[0]]._replace(element=found[1])

    def _sources(self, calls: list[GraphRun], element: Element) -> Iterator[Location]:
        for value, data in zip(self.done.node.inputs, self.done.inputs, strict=True):
            yield Location(self.within, value, data, element)
        for call in calls:
            yield from (call.output(position, element) for position in range(len(call.outputs)))

    def _replay(self, sources: list[Data], runs: int) -> list[Data]:
        """Rerun the node, and return its outputs or the inputs of the subgraph run after `runs`."""
        count = len(self.done.inputs)
        answers, calls = iter(sources[count:]), iter(self.calls[:runs])

        def answer(_: Graph, inputs: Sequence[Data]) -> list[Data]:
            if (call := next(calls, None)) is None:
                raise _SubgraphReached(list(inputs))
            return [next(answers) for _ in call.outputs]

        try:
            return self.done.node.run(sources[:count], answer)
        except _SubgraphReached as reached:
            return reached.args[0]


class _SubgraphReached(Exception):  # noqa: N818
    """The end of a replay, at the subgraph run that it looks for."""


class Recorder(Stepper):
    """A run on the definitions that keeps the nodes with non-finite results."""

    def __init__(self) -> None:
        super().__init__(self._note)
        self._open: list[GraphRun] = []
        self._finished: list[list[GraphRun]] = [[]]
        """For each depth, the finished runs whose calling node has not ended."""

    def record(self, graph: Graph, inputs: Sequence[Data]) -> GraphRun:
        self.run(graph, inputs)
        return self._finished[0].pop()

    def run(self, graph: Graph, inputs: Sequence[Data], path: SubgraphPath = ()) -> list[Data]:
        self._open.append(call := GraphRun(graph))
        self._finished.append([])
        call.outputs = super().run(graph, inputs, path)
        if is_finite(call.outputs):
            call.records.clear()
        self._finished.pop()
        self._finished[-1].append(self._open.pop())
        return call.outputs

    def _note(self, done: Execution) -> None:
        record = NodeRun(done, self._open[-1], self._finished[-1])
        self._finished[-1] = []
        for number, call in enumerate(record.calls):
            call.caller, call.number = record, number
        for value, data in zip(done.node.outputs, done.outputs, strict=True):
            if value not in record.within.graph.inputs and not is_finite(data):
                record.within.records[value] = record


def trace_back(at: Location) -> Iterator[tuple[NodeRun | None, Location]]:
    """Yield the locations from `at` back to the origin, each with the node that wrote it.

    A weight or an input of the model has no node.
    """
    found: Location | None = at
    while found:
        record = found.call.records.get(found.value)
        if not record and found.value in found.call.graph.inputs:
            record = found.call.caller
        yield record, found
        found = record.cause(found) if record else None


def _responsible_input(
    compute: Callable[[list[Data]], Data], inputs: list[Data], result: Data, element: Element
) -> tuple[int, Element] | None:
    """Find the input, and its element, that makes `element` of `result` non-finite.

    Return None if it has that value even when all the inputs are finite.
    """
    arrays = arrays_in(inputs)
    suspects = non_finite(arrays)
    starts = np.cumsum([0, *(len(offsets) for _, offsets in suspects)]).tolist()

    def persists(kept: int, harmless: float) -> bool:
        """Return whether the element stays the same with only `kept` suspects left in place."""
        check_deadline()
        trial = list(arrays)
        for (number, offsets), start in zip(suspects, starts, strict=False):
            if len(replaced := offsets[max(kept - start, 0) :]):
                trial[number] = trial[number].copy()
                trial[number].flat[replaced] = harmless
        try:
            a, b = element.of(compute(with_arrays(inputs, iter(trial)))), element.of(result)
            return bool(a == b or (np.isnan(a) and np.isnan(b)))
        except (Error, IndexError):
            return False

    fixes = (harmless for harmless in _HARMLESS if not persists(0, harmless))
    if not suspects or (fix := next(fixes, None)) is None:
        return None
    # The first suspect is the usual one. With all in place, the element is known to be wrong.
    if starts[-1] == 1 or persists(1, fix):
        needed = 1
    else:
        needed = bisect_left(range(starts[-1]), True, 2, key=lambda kept: persists(kept, fix))
    group = bisect_left(starts, needed) - 1
    number, offsets = suspects[group]
    return locate(inputs, Element(number, int(offsets[needed - 1 - starts[group]])))
