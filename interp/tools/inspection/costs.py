"""The arithmetic and the memory that a graph asks for, from its types.

As is usual, only matrix products and convolutions count, with two operations for a multiply-add.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from interp.ir.dims import Dim, Shape, is_data_dependent, maximum, product, symbols_of
from interp.ir.graph import Graph, Node, Value, last_uses, nodes_behind, with_subgraphs
from interp.ir.guards import collecting_guards
from interp.ir.types import MAX_TRACKED, UNKNOWN, TensorType, Type, Undetermined, is_known
from interp.model.file_nodes import file_nodes
from interp.model.survey import Survey
from interp.ops.control.base import known_truth
from interp.ops.control.branch import If
from interp.ops.operator import Operator
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor

_Count: TypeAlias = Callable[[Sequence[Shape], Shape], Dim]


def _convolution(inputs: Sequence[Shape], y: Shape) -> Dim:
    return product(y + inputs[1][1:])


def _recurrence(inputs: Sequence[Shape], y: Shape) -> Dim:
    x, w, r, *_ = inputs
    return product(x[:2]) * (product(w) + product(r))


_MULTIPLY_ADDS: dict[str, _Count] = {
    "MatMul": lambda inputs, y: product(y) * inputs[0][-1],
    "MatMulInteger": lambda inputs, y: product(y) * inputs[0][-1],
    "GroupedMatMul": lambda inputs, y: product(y) * inputs[0][-1],
    "ConvTranspose": lambda inputs, y: product(inputs[0] + inputs[1][1:]),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _convolution),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
}


class Arithmetic(NamedTuple):
    flops: Dim
    """Of an If, the dearer branch counts. Of a loop, one iteration does."""
    by_node: dict[str, Dim]
    uncounted: list[str]
    """The loops, branches and other nodes whose arithmetic only a run can tell."""

    def known(self) -> dict[str, int]:
        """The nodes' counts that are numbers, and not formulas."""
        return {label: flops for label, flops in self.by_node.items() if isinstance(flops, int)}


def count_flops(survey: Survey) -> Arithmetic:
    counter = _FlopCounter(survey)
    return Arithmetic(counter.of_graph(survey.graph), counter.by_node, list(counter.uncounted))


class _FlopCounter:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.by_node: dict[str, Dim] = {}
        self.uncounted: dict[str, None] = {}

    def of_graph(self, graph: Graph) -> Dim:
        typed = (node for node in graph.nodes if node.outputs[0] in self._survey.types)
        return sum(map(self._of_node, typed))

    def _of_node(self, node: Node) -> Dim:
        survey = self._survey
        if node.op.bodies:
            bodies = _bodies_that_may_run(node, survey)
            dearest = reduce(maximum, map(self.of_graph, bodies))
            if dearest != 0 and not (isinstance(node.op, If) and len(bodies) == 1):
                self.uncounted[node.label] = None
            return dearest
        inputs, result = survey.input_types(node), survey.type_of(node.outputs[0])
        flops = flops_of(node.op, inputs, UNKNOWN if node in survey.refused else result)
        if flops is None or any(map(is_data_dependent, symbols_of([flops]))):
            self.uncounted[node.label] = None
            return 0
        if flops != 0:
            self.by_node[node.label] = self.by_node.get(node.label, 0) + flops
        return flops


def _bodies_that_may_run(node: Node, survey: Survey) -> list[Graph]:
    if isinstance(node.op, If) and node not in survey.refused:
        truth = known_truth(survey.type_of(node.operands[0]))
        return node.op.bodies if truth is None else [node.op.branch(truth)]
    return node.op.bodies


def flops_of(op: Operator, inputs: Sequence[Type | None], result: Type) -> Dim | None:
    """None if the types do not tell. An operator with an expansion costs what that does."""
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
        flops_of(node.op, [v.type if v else None for v in node.inputs], node.outputs[0].type)
        for node in nodes_behind(results)
    ]
    return None if None in counts else sum(count for count in counts if count is not None)


def _without_weights(type_: Type) -> Type:
    """A product of constants would be computed as it is traced, and leave no node to count."""
    if isinstance(type_, TensorType) and type_.value is not None:
        is_setting = type_.rank < 2 and type_.value.size <= MAX_TRACKED
        return type_ if is_setting else type_.without_contents()
    return type_


def _bytes_of(type_: Type) -> int | None:
    if isinstance(type_, TensorType) and (shape := type_.static_shape) is not None:
        return math.prod(shape) * type_.dtype.itemsize
    return None


def bytes_by_node(survey: Survey) -> tuple[Counter[str], Counter[str]]:
    """Those of the weights that each node reads, and those of its results."""

    def total(values: Iterable[Value]) -> int:
        return sum(_bytes_of(survey.type_of(value)) or 0 for value in values)

    weights, results = Counter[str](), Counter[str]()
    for graph in with_subgraphs(survey.graph):
        for node in file_nodes(graph):
            weights[node.label] += total(v for v in node.inputs if v.constant is not None)
            results[node.label] += total(node.outputs)
    return +weights, +results


def peak_memory(survey: Survey) -> int | None:
    """The most bytes that values hold at once when the graph runs as written, weights apart.

    None if an input's size is open. Values whose sizes depend on data are left out.
    """
    graph = survey.graph
    sizes = [_bytes_of(survey.type_of(value)) for value in graph.inputs]
    if None in sizes:
        return None
    return sum(filter(None, sizes)) + _peak_of_results(graph, survey)


def _peak_of_results(graph: Graph, survey: Survey) -> int:
    uses = last_uses([(*n.operands, *n.outputs) for n in graph.nodes], set(graph.outputs))
    held: dict[Value, int] = {}
    total = peak = 0
    for node, dead in zip(graph.nodes, uses, strict=True):
        for value in node.outputs:
            held[value] = _bytes_of(survey.type_of(value)) or 0
            total += held[value]
        inside = max((_peak_of_results(body, survey) for body in node.op.bodies), default=0)
        peak = max(peak, total + inside)
        total -= sum(held.pop(value, 0) for value in dead)
    return peak
