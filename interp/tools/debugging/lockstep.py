"""Running the two sides of a comparison in lockstep, group by group."""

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
from .graph_runner import GraphRunner, GroupResult, cast_like


class Fault(NamedTuple):
    node: ComparedNode
    case: Case
    reference: Graph


class Lockstep:
    """A comparison in progress, of the reference `a` and the candidate `b`."""

    def __init__(self, a: GraphRunner, b: GraphRunner, tolerance: Tolerance) -> None:
        self.a, self.b, self.tolerance = a, b, tolerance
        self.outputs = paired(a.graph.outputs, b.graph.outputs)
        self.pairs: Pairs = {}
        self.nodes: list[ComparedNode] = []
        self.fault: Fault | None = None

    def align(self) -> list[str]:
        """Pair the values, and draw random numbers once. Return the nodes that draw them."""
        inputs = paired(self.a.graph.inputs, self.b.graph.inputs)
        self.pairs = align(self.a, self.b, self.outputs | inputs)
        drawn = {b: a for b, a in self.pairs.items() if b.producer and _is_random(b.producer)}
        for (b, a), data in zip(drawn.items(), self.a.compute([*drawn.values()], {}), strict=True):
            self.a.given[a] = self.b.given[b] = data
        return list(dict.fromkeys(b.producer.label for b in drawn if b.producer))

    def compare_outputs(self) -> list[ComparedOutput]:
        """Compare the outputs of whole runs, with every fusion in place."""
        expected = self.a.compute([*self.outputs.values()], {})
        errors = map(difference, expected, self.b.compute([*self.outputs], {}))
        return [
            ComparedOutput(b.name, a.name, error, self.tolerance.is_exceeded_by(error))
            for (b, a), error in zip(self.outputs.items(), errors, strict=True)
        ]

    def compare_nodes(self) -> None:
        """Compare each group. Hold only the live values, and those of the first fault."""
        reference = _Reference(self.a, self.pairs)
        for ran in self.b.walk(self.b.groups(self.pairs)):
            part = ran.group
            given = zip(part.inputs, ran.inputs, strict=True)
            fed = [cast_like(reference[v], own) if v in self.pairs else own for v, own in given]
            alone = self._rerun(ran, fed)
            for value, result, own in zip(part.outputs, ran.outputs, alone, strict=True):
                expected = reference[value]
                other = reference.parts.get(self.pairs[value], Graph([], [], []))
                node = self.compared(part, other, value, expected, own, result)
                self.nodes.append(node)
                if node.differs and not self.fault:
                    cut = Graph(part.inputs, part.nodes, [value])
                    self.fault = self.fault_of(node, cut, other, fed, [cast_like(expected, result)])
            reference.forget(ran.dead)

    def _rerun(self, ran: GroupResult, fed: list[Data]) -> Sequence[Data | Difference]:
        """Return a group's results on the reference's inputs, or why it has none."""
        if all(map(are_equal, fed, ran.inputs)):
            return ran.outputs
        try:
            return self.b.run(ran.group, fed, isolated=True)
        except (InputError, ShapeError, UnsupportedError) as error:
            failure = incomparable(f"fails on the reference's inputs: {error.__cause__}")
            return [failure] * len(ran.outputs)

    def compared(
        self, part: Graph, other: Graph, value: Value, expected: Data, alone: Data, result: Data
    ) -> ComparedNode:
        """Measure the errors of `value`. `alone` is its result on the reference's inputs."""
        total = difference(expected, result)
        if alone is result:
            own, inherited = total, Difference()
        elif isinstance(alone, Difference):
            own, inherited = alone, total
        else:
            own, inherited = difference(expected, alone), difference(alone, result)
        differs = self.tolerance.is_exceeded_by(own)
        names = _main_node(part).label, value.name, self.pairs[value].name
        return ComparedNode(*names, own, inherited, total, differs, _labels(part), _labels(other))

    def fault_of(
        self, node: ComparedNode, part: Graph, other: Graph, fed: list[Data], expected: list[Data]
    ) -> Fault:
        case = Case(self.b.model, part, fed, expected, self.tolerance.limit(node.own))
        return Fault(node, case, other)


class _Reference:
    """The reference's values, by the candidate's. Its run advances as they are asked for."""

    def __init__(self, side: GraphRunner, pairs: Pairs) -> None:
        groups = side.groups(set(pairs.values()))
        self.parts = {value: group for group in groups for value in group.outputs}
        self._pairs, self._held, self._run = pairs, dict(side.given), side.walk(groups)

    def __getitem__(self, value: Value) -> Data:
        other = self._pairs[value]
        while other not in self._held and other.producer:
            ran = next(self._run)
            self._held.update(zip(ran.group.outputs, ran.outputs, strict=True))
        return self._held.get(other, other.constant)

    def forget(self, values: list[Value]) -> None:
        for value in values:
            if value in self._pairs:
                self._held.pop(self._pairs[value], None)


def _is_random(node: Node) -> bool:
    """Return whether a node draws random numbers. Engines differ even with a seed."""
    if isinstance(node.op, Random):
        return node.op.replace(seed=None).is_nondeterministic(node.inputs)
    return any(_is_random(inner) for body in node.op.bodies for inner in body.nodes)


def _labels(part: Graph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.label for node in part.nodes))


def _main_node(part: Graph) -> Node:
    """Return the node that names a part: the last that applies a weight matrix, or the last."""
    shapes = {v: v.constant.shape for v in part.values() if v.constant is not None}
    fixed, matrices = set(shapes), {value for value, shape in shapes.items() if is_matrix(shape)}
    main = part.nodes[-1]
    for node in part.nodes:
        reads_matrix = not matrices.isdisjoint(node.operands)
        if fixed.issuperset(node.operands):
            fixed.update(node.outputs)
            matrices.update(node.outputs if reads_matrix else ())
        elif reads_matrix:
            main = node
    return main
