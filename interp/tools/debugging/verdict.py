"""From two sides to what is wrong: a node, one inside a subgraph, a fusion, or nothing but sums."""

from __future__ import annotations

import itertools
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

from .alignment import paired
from .comparison import ComparedOutput, Comparison
from .difference import Difference, Tolerance, difference
from .examination import Examination, Fault
from .fusions import find_fused_fault
from .sides import Side, between

_SURPLUS = 10
"""A whole run that is this many times worse than its nodes in turn has a fault of its own."""
_FEW_STEPS = 0.01


def examine(reference: Side, candidate: Side, tolerance: Tolerance) -> Comparison:
    exam = Examination(reference, candidate, tolerance)
    if not exam.outputs:
        theirs, ours = (", ".join(v.name for v in s.graph.outputs) for s in (reference, candidate))
        raise InputError(f"the outputs cannot be paired: one model has {theirs}, the other {ours}")
    random = exam.align()
    outputs = exam.compare_outputs()
    exam.compare_nodes()
    result = Comparison(outputs, exam.nodes, None, None, random=random)
    if exam.fault:
        return _within(exam, exam.fault, result) or _blaming(result, exam.fault, "node")
    if not any(output.differs for output in outputs):
        return result
    fault = find_fused_fault(exam) if _has_surplus(exam, outputs) else None
    if fault and not _is_tie(fault.node.own):
        return _blaming(result, fault, "fusion")
    return replace(result, cause="accumulation")


def _has_surplus(exam: Examination, outputs: list[ComparedOutput]) -> bool:
    in_turn = {node.value: node.total.relative for node in exam.nodes}
    return any(y.differs and y.error.relative > _SURPLUS * in_turn.get(y.name, 0) for y in outputs)


def _is_tie(change: Difference) -> bool:
    """A quantiser turns an error in the last bit into a whole step, for the odd element."""
    return change.rounding is None and change.absolute == 1 and change.rms < _FEW_STEPS


def _blaming(result: Comparison, fault: Fault, cause: Literal["node", "fusion"]) -> Comparison:
    weights = _changed_weights(fault.reference, fault.case.part)
    return replace(result, first=fault.node, cause=cause, weights=weights, _case=fault.case)


def _changed_weights(reference: Graph, candidate: Graph) -> dict[str, Difference]:
    theirs, ours = (
        [v for v in g.values() if v.name and v.constant is not None] for g in (reference, candidate)
    )
    alike = {b: a for b, a in paired(theirs, ours).items() if a.type == b.type}
    found = {b.name: difference(a.constant, b.constant) for b, a in alike.items()}
    return {name: change for name, change in found.items() if change.absolute}


def _within(exam: Examination, fault: Fault, outer: Comparison) -> Comparison | None:
    """If the fault's node has subgraphs: the first run of one that differs, examined in turn."""
    if not fault.reference.nodes:
        return None
    theirs, ours = (file_nodes(part)[-1] for part in (fault.reference, fault.case.part))
    if not ours.subgraphs or ours.subgraphs.keys() != theirs.subgraphs.keys():
        return None
    if any(sum(bool(node.op.bodies) for node in each.nodes) > 1 for each in (theirs, ours)):
        return None
    fed = zip(fault.case.part.inputs, fault.case.inputs, strict=True)
    known = exam.a.given | {exam.pairs[value]: x for value, x in fed if value in exam.pairs}
    before = between(known, theirs.inputs)
    with suppress(InputError, ShapeError, UnsupportedError):  # The subgraphs are too unlike.
        try:
            given = run_eagerly(before, [known[value] for value in before.inputs])
            theirs.run(given, _Descent(exam, theirs, ours).run_body)
        except _Found as found:
            return _joined(outer, fault, *found.args)
    return None


class _Found(Exception):  # noqa: N818
    """Ends a loop at the iteration that differs. It holds the frame and the comparison."""


class _Descent:
    """Follows the reference through a node's subgraphs, and runs the candidate's beside them."""

    def __init__(self, exam: Examination, theirs: FileNode, ours: FileNode) -> None:
        self._ours, self._tolerance, self._runs = ours, exam.tolerance, itertools.count()
        self._sides = {
            body: (name, exam.a.inside(theirs, name), exam.b.inside(ours, name))
            for name, body in theirs.subgraphs.items()
        }

    def run_body(self, body: Graph, inputs: Sequence[Data]) -> list[Data]:
        name, a, b = self._sides[body]
        frame = frame_of(self._ours, name, next(self._runs))
        twins: dict[Value, Value] = paired(a.graph.inputs, b.graph.inputs)
        if len(twins) < len(b.graph.inputs) or len(a.graph.outputs) != len(b.graph.outputs):
            raise InputError("the subgraphs do not take and give the same values")
        a.given = dict(zip(a.graph.inputs, map(as_plain, inputs), strict=True))
        b.given = {value: a.given[twins[value]] for value in b.graph.inputs}
        expected, found = (side.run(side.graph, [*side.given.values()]) for side in (a, b))
        is_wrong = any(map(self._tolerance.is_exceeded_by, map(difference, expected, found)))
        if is_wrong and (inner := examine(a, b, self._tolerance)).first:
            raise _Found(frame, inner)
        return expected


def _joined(outer: Comparison, fault: Fault, frame: Frame, inner: Comparison) -> Comparison:
    """The nodes inside come before the node that holds them, as they do in a run."""
    assert inner.first
    *nodes, first = (
        replace(each, path=(frame, *each.path)) for each in (*inner.nodes, inner.first)
    )
    at = next(index for index, node in enumerate(outer.nodes) if node is fault.node)
    nodes = [*outer.nodes[:at], *nodes, *outer.nodes[at:]]
    return replace(inner, outputs=outer.outputs, nodes=nodes, first=first, random=outer.random)
