"""Fault localisation: is a difference due to a node, a fusion, or small errors that add up?"""

import itertools
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from interp.ir.graph import Graph, Value
from interp.ir.types import Data, as_plain
from interp.model.file_nodes import FileNode, file_nodes
from interp.model.stepping import Frame, frame_of
from interp.runtime.eager import run_eagerly
from interp.support.errors import InputError, ShapeError, UnsupportedError
from interp.support.numbered import fold_names

from .alignment import paired
from .comparison import ComparedOutput, Comparison
from .difference import Difference, Tolerance, difference
from .graph_runner import GraphRunner, cast_like, part_between
from .lockstep import Fault, Lockstep

_FUSION_FACTOR = 10
"""How many times worse than its groups in turn a whole run must be, to suspect a fusion."""
_MAX_TIE_RMS = 0.01


def localise(reference: GraphRunner, candidate: GraphRunner, tolerance: Tolerance) -> Comparison:
    both = Lockstep(reference, candidate, tolerance)
    if not both.outputs:
        names = (fold_names(v.name for v in side.graph.outputs) for side in (reference, candidate))
        theirs, ours = map(", ".join, names)
        raise InputError(f"the outputs cannot be paired: one model has {theirs}, the other {ours}")
    random = both.align()
    outputs = both.compare_outputs()
    both.compare_nodes()
    result = Comparison(outputs, both.nodes, None, None, random=random)
    if both.fault:
        return _inside_subgraph(both, both.fault, result) or _with_fault(result, both.fault, "node")
    if not any(output.differs for output in outputs):
        return result
    fault = _bisect_fusion(both) if _suspects_fusion(both, outputs) else None
    if fault and not _is_tie(fault.node.own):
        return _with_fault(result, fault, "fusion")
    return replace(result, cause="accumulation")


def _suspects_fusion(both: Lockstep, outputs: list[ComparedOutput]) -> bool:
    limits = {node.value: _FUSION_FACTOR * node.total.relative for node in both.nodes}
    return any(y.differs and y.error.relative > limits.get(y.name, 0) for y in outputs)


def _is_tie(change: Difference) -> bool:
    """Return whether a few integers are off by 1, as when quantisers break a tie differently."""
    return change.epsilon is None and change.absolute == 1 and change.rms < _MAX_TIE_RMS


def _with_fault(result: Comparison, fault: Fault, cause: Literal["node", "fusion"]) -> Comparison:
    weights = _changed_weights(fault.reference, fault.case.part)
    return replace(result, first=fault.node, cause=cause, weights=weights, _case=fault.case)


def _changed_weights(reference: Graph, candidate: Graph) -> dict[str, Difference]:
    theirs, ours = (
        [v for v in g.values() if v.name and v.constant is not None] for g in (reference, candidate)
    )
    alike = {b: a for b, a in paired(theirs, ours).items() if a.type == b.type}
    found = {b.name: difference(a.constant, b.constant) for b, a in alike.items()}
    return {name: change for name, change in found.items() if change.absolute}


def _inside_subgraph(both: Lockstep, fault: Fault, outer: Comparison) -> Comparison | None:
    """Localise the fault in the first run of the node's subgraphs that differs."""
    if not fault.reference.nodes:
        return None
    theirs, ours = (file_nodes(part)[-1] for part in (fault.reference, fault.case.part))
    if not ours.subgraphs or ours.subgraphs.keys() != theirs.subgraphs.keys():
        return None
    if any(sum(bool(node.op.bodies) for node in each.nodes) > 1 for each in (theirs, ours)):
        return None
    fed = zip(fault.case.part.inputs, fault.case.inputs, strict=True)
    known = both.a.given | {both.pairs[value]: x for value, x in fed if value in both.pairs}
    before = part_between(known, theirs.inputs)
    with suppress(InputError, ShapeError, UnsupportedError):  # The subgraphs are too unlike.
        try:
            given = run_eagerly(before, [known[value] for value in before.inputs])
            theirs.run(given, _SubgraphSearch(both, theirs, ours).run_body)
        except _SubgraphDiffers as found:
            return _joined(outer, fault, *found.args)
    return None


class _SubgraphDiffers(Exception):  # noqa: N818
    """The end of a subgraph search. Its arguments are the frame and the comparison."""


class _SubgraphSearch:
    """A run of the reference's subgraphs, with the candidate's beside them."""

    def __init__(self, both: Lockstep, theirs: FileNode, ours: FileNode) -> None:
        self._ours, self._tolerance, self._runs = ours, both.tolerance, itertools.count()
        self._sides = {
            body: (name, both.a.inside(theirs, name), both.b.inside(ours, name))
            for name, body in theirs.subgraphs.items()
        }

    def run_body(self, body: Graph, inputs: Sequence[Data]) -> list[Data]:
        name, a, b = self._sides[body]
        frame = frame_of(self._ours, name, next(self._runs))
        pairs = paired(a.graph.inputs, b.graph.inputs)
        if len(pairs) < len(b.graph.inputs) or len(a.graph.outputs) != len(b.graph.outputs):
            raise InputError("the subgraphs do not take and give the same values")
        a.given = dict(zip(a.graph.inputs, map(as_plain, inputs), strict=True))
        b.given = {value: a.given[pairs[value]] for value in b.graph.inputs}
        expected, found = (side.run(side.graph, [*side.given.values()]) for side in (a, b))
        is_wrong = any(map(self._tolerance.is_exceeded_by, map(difference, expected, found)))
        if is_wrong and (inner := localise(a, b, self._tolerance)).first:
            raise _SubgraphDiffers(frame, inner)
        return expected


def _joined(outer: Comparison, fault: Fault, frame: Frame, inner: Comparison) -> Comparison:
    """Insert a subgraph's compared nodes before their parent, as in a run."""
    assert inner.first
    *nodes, first = (
        replace(each, path=(frame, *each.path)) for each in (*inner.nodes, inner.first)
    )
    at = next(index for index, node in enumerate(outer.nodes) if node is fault.node)
    nodes = [*outer.nodes[:at], *nodes, *outer.nodes[at:]]
    return replace(inner, outputs=outer.outputs, nodes=nodes, first=first, random=outer.random)


def _bisect_fusion(both: Lockstep) -> Fault | None:
    """Find the nodes that are right one by one, and wrong when they run together.

    Asking for a value keeps its node from being fused with the next. So this asks only for the
    values that cross two cuts, and bisects to move the cuts together while the fault lasts.
    """
    groups = both.b.groups(both.pairs)

    def crossing(cut: int) -> list[Value]:
        read = {*both.outputs, *(value for group in groups[cut:] for value in group.inputs)}
        return [value for group in groups[:cut] for value in group.outputs if value in read]

    def between(start: int, end: int) -> Fault | None:
        made = {value for group in groups[start:end] for value in group.outputs}
        return _compare_part(both, crossing(start), [v for v in crossing(end) if v in made])

    end = bisect_left(range(len(groups)), True, 1, key=lambda end: bool(between(0, end)))
    start = bisect_left(range(end), True, 1, key=lambda start: not between(start, end)) - 1
    if not (fault := between(start, end)):
        return None
    wrong = [value for value in fault.case.part.outputs if value.name == fault.node.value]
    return _compare_part(both, crossing(start), wrong) or fault


def _compare_part(both: Lockstep, inputs: list[Value], outputs: list[Value]) -> Fault | None:
    """Run both sides from `inputs` to `outputs`, on the reference's values of `inputs`."""
    starts, ends = ([both.pairs[value] for value in values] for values in (inputs, outputs))
    theirs = dict(zip(starts, both.a.compute(starts, {}), strict=True))
    own = zip(inputs, theirs.values(), both.b.compute(inputs, {}), strict=True)
    ours = both.b.given | {value: cast_like(data, result) for value, data, result in own}
    part, other = part_between(ours, outputs), part_between(both.a.given | theirs, ends)
    fed = [ours[value] for value in part.inputs]
    results = both.b.run(part, fed)
    expected = list(map(cast_like, both.a.compute(ends, theirs), results))
    for value, wanted, result in zip(outputs, expected, results, strict=True):
        if both.tolerance.is_exceeded_by(difference(wanted, result)):
            node = both.compared(part, other, value, wanted, result, result)
            return both.fault_of(node, part, other, fed, expected)
    return None
