"""Compute only the rows that are read.

A classifier reads one token of its last layer, and a generator the last token of its prompt. Where
all readers of a value take the same position along an axis, its node computes that position alone,
and passes the demand on to its operands.
"""

from typing import Any, NamedTuple

from interp.ir.dims import Dim, product
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import TensorType
from interp.ops.elementwise.base import Elementwise
from interp.ops.layout.gather import Gather, single_index
from interp.ops.layout.reshape import ReshapeBase, Transpose
from interp.ops.layout.slicing import Slice
from interp.ops.linalg.matmul import MatMul
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.normalization import TrailingNormalization
from interp.ops.tensor import Tensor
from interp.passes.journal import note_fusion
from interp.passes.rules.forms import reshaped


class _Cut(NamedTuple):
    axis: int
    position: Dim


def narrowed(graph: Graph) -> Graph:
    """Rewrite a typed graph, which the caller gives up."""
    wanted, reads = _demands(graph)
    parts: dict[tuple[Value, _Cut], Tensor] = {}
    replaced: dict[Value, Value] = {}

    def part(value: Value, cut: _Cut | None) -> Tensor:
        whole = Tensor(replaced.get(value, value))
        if cut is not None and (value, cut) not in parts:
            parts[value, cut] = whole.take([cut.position], cut.axis)
        return whole if cut is None else parts[value, cut]

    for node in graph.nodes:
        result, cuts = node.outputs[0], reads.get(node, {})
        if node in wanted:
            inputs = [part(x, cuts.get(i)) if x else None for i, x in enumerate(node.inputs)]
            parts[result, wanted[node]] = made = _remade(node, wanted[node], inputs)
        elif cuts and (node.operands[0], cuts[0]) in parts:
            made = reshaped(parts[node.operands[0], cuts[0]], result.tensor.shape)
            replaced[result] = made.value
        else:
            node.inputs = [value and replaced.get(value, value) for value in node.inputs]
            continue
        _inherit_labels(made.value, node)
    if wanted:
        note_fusion("only the rows that are read", reversed(wanted))
    outputs = [replaced.get(value, value) for value in graph.outputs]
    return Graph(graph.inputs, nodes_behind(outputs), outputs)


def _demands(graph: Graph) -> tuple[dict[Node, _Cut], dict[Node, dict[int, _Cut]]]:
    """The nodes that can do with one position, and what nodes read of their inputs, by index."""
    asked: dict[Value, _Cut | None] = dict.fromkeys(graph.outputs)
    wanted: dict[Node, _Cut] = {}
    reads: dict[Node, dict[int, _Cut]] = {}
    for node in reversed(graph.nodes):
        cut = asked.get(node.outputs[0]) if len(node.outputs) == 1 else None
        if cut and (axes := _source_axes(node, cut.axis)):
            wanted[node] = cut
            reads[node] = {i: _Cut(axis, cut.position) for i, axis in axes.items()}
        elif cut := _taken(node):
            reads[node] = {0: cut}
        for index, value in enumerate(node.inputs):
            if value:
                cut = reads.get(node, {}).get(index)
                asked[value] = cut if asked.get(value, cut) == cut else None
    return wanted, reads


def _taken(node: Node) -> _Cut | None:
    """The one position that a Gather or a Slice reads, of an axis that may have more."""
    if not isinstance(node.op, Gather | Slice) or not node.operands[0].producer:
        return None
    x, cut = node.operands[0].tensor, None
    others: list[Any] = [value and value.tensor for value in node.inputs[1:]]
    if isinstance(node.op, Gather):
        axis, position = node.op.axis % x.rank, single_index(others[0], x.shape[node.op.axis])
        cut = None if position is None else _Cut(axis, position)
    elif len(spans := node.op.spans(x, *others)) == 1:
        ((axis, span),) = spans.items()
        cut = _Cut(axis % x.rank, span.start) if span and span.length == 1 else None
    return cut if cut and x.shape[cut.axis] != 1 else None


def _source_axes(node: Node, axis: int) -> dict[int, int]:
    """For each input that runs along an axis of the result, its own; none if positions mix."""
    op, types = node.op, [value and value.type for value in node.inputs]
    x, y = types[0] if types else None, node.outputs[0].tensor
    if not isinstance(x, TensorType) or op.is_random:
        return {}
    if isinstance(op, Transpose):
        return {0: op.order(x.rank)[axis]}
    if isinstance(op, ReshapeBase):
        places = [(dim, product(x.shape[:i])) for i, dim in enumerate(x.shape)]
        place = y.shape[axis], product(y.shape[:axis])
        return {0: places.index(place)} if place in places else {}
    shapes = {i: value.tensor.shape for i, value in enumerate(node.inputs) if value}
    if isinstance(op, MatMul) and axis == y.rank - 2 and min(map(len, shapes.values())) > 1:
        del shapes[1]
    elif isinstance(op, DotProductAttention) and axis == y.rank - 2:
        del shapes[1], shapes[2]
    elif not (
        isinstance(op, Elementwise)
        or (isinstance(op, TrailingNormalization) and axis < op.axis % x.rank)
    ):
        return {}
    axes = {i: axis - y.rank + len(shape) for i, shape in shapes.items()}
    return {i: own for i, own in axes.items() if own >= 0 and shapes[i][own] != 1}


def _remade(node: Node, cut: _Cut, inputs: list[Tensor | None]) -> Tensor:
    if isinstance(node.op, ReshapeBase):
        assert inputs[0] is not None
        return reshaped(inputs[0], node.outputs[0].tensor.with_dim(cut.axis, 1).shape)
    return node.op(*inputs)


def _inherit_labels(value: Value, origin: Node) -> None:
    if (node := value.producer) and not node.origins:
        node.origins = origin.labels
        for operand in node.operands:
            _inherit_labels(operand, origin)
