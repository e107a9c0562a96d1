"""Two sides, run piece by piece in step with each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Data
from interp.ops.random.base import Random
from interp.support.errors import InputError, ShapeError, UnsupportedError

from .alignment import Pairs, align, is_matrix, paired
from .case import Case
from .comparison import ComparedNode, ComparedOutput
from .difference import Difference, Tolerance, are_equal, difference, incomparable
from .sides import Outcome, Side, like


class Fault(NamedTuple):
    """A node over the tolerance, with all that it takes to show that again."""

    node: ComparedNode
    case: Case
    reference: Graph
    """The reference's nodes for the same job."""


class Examination:
    def __init__(self, reference: Side, candidate: Side, tolerance: Tolerance) -> None:
        self.a, self.b, self.tolerance = reference, candidate, tolerance
        self.outputs = paired(reference.graph.outputs, candidate.graph.outputs)
        self.inputs = paired(reference.graph.inputs, candidate.graph.inputs)
        self.pairs: Pairs = {}
        self.nodes: list[ComparedNode] = []
        self.fault: Fault | None = None

    def align(self) -> list[str]:
        """Pair the values, and draw random numbers once. Returns the nodes that draw them."""
        self.pairs = align(self.a, self.b, self.outputs | self.inputs)
        drawn = {b: a for b, a in self.pairs.items() if b.producer and _is_random(b.producer)}
        for (b, a), data in zip(drawn.items(), self.a.compute([*drawn.values()], {}), strict=True):
            self.a.given[a] = self.b.given[b] = data
        return list(dict.fromkeys(b.producer.label for b in drawn if b.producer))

    def compare_outputs(self) -> list[ComparedOutput]:
        """Of whole runs, with every fusion in place."""
        expected = self.a.compute([*self.outputs.values()], {})
        errors = map(difference, expected, self.b.compute([*self.outputs], {}))
        return [
            ComparedOutput(b.name, a.name, error, self.tolerance.is_exceeded_by(error))
            for (b, a), error in zip(self.outputs.items(), errors, strict=True)
        ]

    def compare_nodes(self) -> None:
        """Only the values that later nodes read are held, and those of the first fault."""
        reference = _Reference(self.a, self.pairs)
        for outcome in self.b.walk(self.b.pieces(self.pairs)):
            part = outcome.piece.part
            given = zip(part.inputs, outcome.inputs, strict=True)
            fed = [
                like(reference[value], own) if value in self.pairs else own for value, own in given
            ]
            alone = self._alone(outcome, fed)
            for value, result, own in zip(part.outputs, outcome.outputs, alone, strict=True):
                expected, twin = reference[value], reference.parts.get(self.pairs[value], _NO_PART)
                node = self.judged(part, twin, value, expected, own, result)
                self.nodes.append(node)
                if node.differs and not self.fault:
                    cut = Graph(part.inputs, part.nodes, [value])
                    self.fault = self.fault_of(node, cut, twin, fed, [like(expected, result)])
            reference.forget(outcome.dead)

    def _alone(self, outcome: Outcome, fed: list[Data]) -> Sequence[Data | Difference]:
        """The piece's results on the reference's inputs."""
        if all(map(are_equal, fed, outcome.inputs)):
            return outcome.outputs
        try:
            return self.b.run(outcome.piece.part, fed, is_piece=True)
        except (InputError, ShapeError, UnsupportedError) as error:
            failure = incomparable(f"fails on the reference's inputs: {error.__cause__}")
            return [failure] * len(outcome.outputs)

    def judged(
        self, part: Graph, twin: Graph, value: Value, expected: Data, alone: Data, result: Data
    ) -> ComparedNode:
        total = difference(expected, result)
        if alone is result:
            own, inherited = total, Difference()
        elif isinstance(alone, Difference):
            own, inherited = alone, total
        else:
            own, inherited = difference(expected, alone), difference(alone, result)
        differs = self.tolerance.is_exceeded_by(own)
        names = _leader(part).label, value.name, self.pairs[value].name
        return ComparedNode(*names, own, inherited, total, differs, _labels(part), _labels(twin))

    def fault_of(
        self, node: ComparedNode, part: Graph, twin: Graph, fed: list[Data], expected: list[Data]
    ) -> Fault:
        allowance = self.tolerance.allowance(node.own)
        return Fault(node, Case(self.b.model, part, fed, expected, allowance), twin)


_NO_PART = Graph([], [], [])


class _Reference:
    """The reference's values by the candidate's. Its run goes on as far as they are asked for."""

    def __init__(self, side: Side, pairs: Pairs) -> None:
        pieces = side.pieces(set(pairs.values()))
        self.parts = {value: piece.part for piece in pieces for value in piece.part.outputs}
        self._pairs, self._held, self._run = pairs, dict(side.given), side.walk(pieces)

    def __getitem__(self, value: Value) -> Data:
        twin = self._pairs[value]
        while twin not in self._held and twin.producer:
            outcome = next(self._run)
            self._held.update(zip(outcome.piece.part.outputs, outcome.outputs, strict=True))
        return self._held.get(twin, twin.constant)

    def forget(self, values: list[Value]) -> None:
        for value in values:
            if value in self._pairs:
                self._held.pop(self._pairs[value], None)


def _is_random(node: Node) -> bool:
    """A seed makes no difference, since engines do not share their generators."""
    if isinstance(node.op, Random):
        return node.op.replace(seed=None).draws_anew(node.inputs)
    return any(_is_random(inner) for body in node.op.bodies for inner in body.nodes)


def _labels(part: Graph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.label for node in part.nodes))


def _leader(part: Graph) -> Node:
    """The node that a part is known by: the last that applies a matrix of weights, or the last."""
    shapes = {v: v.constant.shape for v in part.values() if v.constant is not None}
    fixed, matrices = set(shapes), {value for value, shape in shapes.items() if is_matrix(shape)}
    leader = part.nodes[-1]
    for node in part.nodes:
        reads_matrix = not matrices.isdisjoint(node.operands)
        if fixed.issuperset(node.operands):
            fixed.update(node.outputs)
            matrices.update(node.outputs if reads_matrix else ())
        elif reads_matrix:
            leader = node
    return leader
