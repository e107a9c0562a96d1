"""The FLOPs and the memory that a graph needs, from its types.

As is usual, only matrix products and convolutions count, with two operations for a multiply-add.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from interp.ir.dims import Dim, Shape, is_data_dependent, maximum, product, symbols_of
from interp.ir.graph import Graph, Node, Value, last_uses, nodes_behind, with_subgraphs
from interp.ir.guards import collecting_guards
from interp.ir.types import (
    MAX_TRACKED,
    UNKNOWN,
    Data,
    TensorType,
    Type,
    Undetermined,
    is_known,
    type_of,
)
from interp.model.file_nodes import file_nodes
from interp.model.shape_analysis import ShapeAnalysis
from interp.model.stepping import Execution, Stepper
from interp.ops.control.base import known_truth
from interp.ops.control.branch import If
from interp.ops.operator import Operator
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor


def _gemm(inputs: Sequence[Shape], y: Shape) -> Dim:
    return product(y) * inputs[0][-1]


def _convolution(inputs: Sequence[Shape], y: Shape) -> Dim:
    return product(y + inputs[1][1:])


def _recurrence(inputs: Sequence[Shape], y: Shape) -> Dim:
    x, w, r, *_ = inputs
    return product(x[:2]) * (product(w) + product(r))


_MULTIPLY_ADDS: dict[str, Callable[[Sequence[Shape], Shape], Dim]] = {
    **dict.fromkeys(("MatMul", "MatMulInteger", "GroupedMatMul"), _gemm),
    "ConvTranspose": lambda inputs, y: product(inputs[0] + inputs[1][1:]),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _convolution),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
}


class FlopCount(NamedTuple):
    flops: Dim
    """The total, with an If's costlier branch and one iteration of a loop."""
    by_node: dict[str, Dim]
    uncounted: list[str]
    """The nodes, such as loops, whose count only a run can tell."""

    def known(self) -> dict[str, int]:
        """Return the counts that are numbers, not formulas."""
        return {label: flops for label, flops in self.by_node.items() if isinstance(flops, int)}


def count_flops(analysis: ShapeAnalysis) -> FlopCount:
    by_node: dict[str, Dim] = {}
    uncounted: dict[str, None] = {}

    def of_graph(graph: Graph) -> Dim:
        return sum(of_node(node) for node in graph.nodes if node.outputs[0] in analysis.types)

    def of_node(node: Node) -> Dim:
        if node.op.bodies:
            bodies = _bodies_that_may_run(node, analysis)
            most = reduce(maximum, map(of_graph, bodies))
            if most != 0 and not (isinstance(node.op, If) and len(bodies) == 1):
                uncounted[node.label] = None
            return most
        inputs, result = analysis.input_types(node), analysis.type_of(node.outputs[0])
        flops = _flops_of(node.op, inputs, UNKNOWN if node in analysis.refused else result)
        if flops is None or any(map(is_data_dependent, symbols_of([flops]))):
            uncounted[node.label] = None
            return 0
        if flops != 0:
            by_node[node.label] = by_node.get(node.label, 0) + flops
        return flops

    return FlopCount(of_graph(analysis.graph), by_node, list(uncounted))


def _bodies_that_may_run(node: Node, analysis: ShapeAnalysis) -> list[Graph]:
    if isinstance(node.op, If) and node not in analysis.refused:
        truth = known_truth(analysis.type_of(node.operands[0]))
        return node.op.bodies if truth is None else [node.op.branch(truth)]
    return node.op.bodies


def _flops_of(op: Operator, inputs: Sequence[Type | None], result: Type) -> Dim | None:
    """Count an operator's FLOPs, or its expansion's. Return None if the types do not tell."""
    count = _MULTIPLY_ADDS.get(op.name)
    if op.bodies or not (count or op.defines("expand")):
        return 0
    present = [type_ for type_ in inputs if type_ is not None]
    if not all(map(is_known, [*present, result])):
        return None
    if count and isinstance(result, TensorType):
        return 2 * count([t.shape for t in present if isinstance(t, TensorType)], result.shape)
    return _of_expansion(op, inputs)


def _of_expansion(op: Operator, inputs: Sequence[Type | None]) -> Dim | None:
    tensors = [type_ and Tensor(Value(type=_without_weights(type_))) for type_ in inputs]
    try:
        with collecting_guards():
            results = [result.value for result in as_list(op.expand(*tensors))]
    except Undetermined:
        return None
    counts = [
        _flops_of(node.op, [v.type if v else None for v in node.inputs], node.outputs[0].type)
        for node in nodes_behind(results)
    ]
    return None if None in counts else sum(count for count in counts if count is not None)


def _without_weights(type_: Type) -> Type:
    """Drop a weight's contents, or tracing would fold the product away."""
    if isinstance(type_, TensorType) and type_.value is not None:
        is_setting = type_.rank < 2 and type_.value.size <= MAX_TRACKED
        return type_ if is_setting else type_.without_contents()
    return type_


def _bytes_of(type_: Type) -> int | None:
    if isinstance(type_, TensorType) and (shape := type_.static_shape) is not None:
        return math.prod(shape) * type_.dtype.itemsize
    return None


def bytes_by_node(analysis: ShapeAnalysis) -> tuple[Counter[str], Counter[str]]:
    """Return the bytes of the weights that each node reads, and those of its results."""

    def total(values: Iterable[Value]) -> int:
        return sum(_bytes_of(analysis.type_of(value)) or 0 for value in values)

    weights, results = Counter[str](), Counter[str]()
    for graph in with_subgraphs(analysis.graph):
        for node in file_nodes(graph):
            weights[node.label] += total(v for v in node.inputs if v.constant is not None)
            results[node.label] += total(node.outputs)
    return +weights, +results


def peak_memory(analysis: ShapeAnalysis) -> int | None:
    """Return the most bytes that values hold at once in the graph as written, weights apart.

    None if an input's size is open. Values whose sizes depend on data are left out.
    """
    graph = analysis.graph
    sizes = [_bytes_of(analysis.type_of(value)) for value in graph.inputs]
    if None in sizes:
        return None
    return sum(filter(None, sizes)) + _peak_of_results(graph, analysis)


def _peak_of_results(graph: Graph, analysis: ShapeAnalysis) -> int:
    uses = last_uses([(*n.operands, *n.outputs) for n in graph.nodes], set(graph.outputs))
    held: dict[Value, int] = {}
    total = peak = 0
    for node, dead in zip(graph.nodes, uses, strict=True):
        for value in node.outputs:
            held[value] = _bytes_of(analysis.type_of(value)) or 0
            total += held[value]
        inside = max((_peak_of_results(body, analysis) for body in node.op.bodies), default=0)
        peak = max(peak, total + inside)
        total -= sum(held.pop(value, 0) for value in dead)
    return peak


def flops_of_run(graph: Graph, inputs: Sequence[Data]) -> Counter[str]:
    """Count a run's FLOPs by node. If the types do not tell, run the graph on the definitions."""
    count = count_flops(ShapeAnalysis(graph, [*map(type_of, inputs)]))
    if not count.uncounted:
        return Counter(count.known())
    flops = Counter[str]()

    def visit(done: Execution) -> None:
        if not (node := done.node).subgraphs:
            alone = Graph(node.inputs, node.nodes, node.outputs)
            flops.update(count_flops(ShapeAnalysis(alone, [*map(type_of, done.inputs)])).known())

    Stepper(visit).run(graph, inputs)
    return flops
