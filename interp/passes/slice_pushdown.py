"""Slice pushdown: compute only the rows that are read.

A classifier reads one token of its last layer, and a generator the last token of its prompt. Where
all readers of a value take the same position along an axis, its node computes that position alone,
and passes the slice on to its operands.
"""

from typing import Any, NamedTuple

from interp.ir.dims import Dim, product
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.elementwise.base import Elementwise
from interp.ops.layout.gather import Gather, single_index
from interp.ops.layout.reshape import ReshapeBase, Transpose
from interp.ops.layout.slicing import Slice
from interp.ops.linalg.matmul import MatMul
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.normalization import TrailingNormalization
from interp.ops.tensor import Tensor
from interp.passes.editing import Replacements, reshaped
from interp.passes.linear_layers import is_linear_layer
from interp.passes.log import record_fusion


class _Index(NamedTuple):
    axis: int
    position: Dim


def push_down_slices(graph: Graph) -> Graph:
    if not any(map(_index_read, graph.nodes)):
        return graph
    sliced, reads = _demands(graph)
    parts: dict[tuple[Value, _Index], Tensor] = {}
    replaced = Replacements()

    def part(value: Value, index: _Index | None) -> Tensor:
        whole = Tensor(replaced.resolve(value))
        if index is not None and (value, index) not in parts:
            parts[value, index] = whole.take([index.position], index.axis)
        return whole if index is None else parts[value, index]

    for node in graph.nodes:
        result, indices = node.outputs[0], reads.get(node, {})
        if node in sliced:
            inputs = [part(x, indices.get(i)) if x else None for i, x in enumerate(node.inputs)]
            parts[result, sliced[node]] = made = _sliced_node(node, sliced[node], inputs)
        elif indices and (node.operands[0], indices[0]) in parts:
            made = reshaped(parts[node.operands[0], indices[0]], result.tensor.shape)
            replaced[result] = made.value
        else:
            replaced.update_inputs(node)
            continue
        _inherit_labels(made.value, node)
    if sliced:
        record_fusion("only the rows that are read", reversed(sliced))
    return replaced.rebuild(graph)


def _demands(graph: Graph) -> tuple[dict[Node, _Index], dict[Node, dict[int, _Index]]]:
    """Return the nodes of which one position is enough, and the positions that nodes read."""
    asked: dict[Value, _Index | None] = dict.fromkeys(graph.outputs)
    sliced: dict[Node, _Index] = {}
    reads: dict[Node, dict[int, _Index]] = {}
    for node in reversed(graph.nodes):
        index = asked.get(node.outputs[0]) if len(node.outputs) == 1 else None
        if index and (axes := _source_axes(node, index.axis)):
            sliced[node] = index
            reads[node] = {i: _Index(axis, index.position) for i, axis in axes.items()}
        elif index := _index_read(node):
            reads[node] = {0: index}
        for i, value in enumerate(node.inputs):
            if value:
                index = reads.get(node, {}).get(i)
                asked[value] = index if asked.get(value, index) == index else None
    return sliced, reads


def _index_read(node: Node) -> _Index | None:
    """Return the one position that a Gather or a Slice reads, of an axis that may have more."""
    if not isinstance(node.op, Gather | Slice) or not node.operands[0].producer:
        return None
    x, index = node.operands[0].tensor, None
    others: list[Any] = [value and value.tensor for value in node.inputs[1:]]
    if isinstance(node.op, Gather):
        axis, position = node.op.axis % x.rank, single_index(others[0], x.shape[node.op.axis])
        index = None if position is None else _Index(axis, position)
    elif len(spans := node.op.spans(x, *others)) == 1:
        ((axis, span),) = spans.items()
        index = _Index(axis % x.rank, span.start) if span and span.length == 1 else None
    return index if index and x.shape[index.axis] != 1 else None


def _source_axes(node: Node, axis: int) -> dict[int, int]:
    """Map each input to its axis that runs along the result's `axis`; none if positions mix."""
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
    if is_linear_layer(node) and axis == y.rank - 2:
        return {0: axis}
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


def _sliced_node(node: Node, index: _Index, inputs: list[Tensor | None]) -> Tensor:
    if isinstance(node.op, ReshapeBase):
        assert inputs[0] is not None
        return reshaped(inputs[0], node.outputs[0].tensor.with_dim(index.axis, 1).shape)
    return node.op(*inputs)


def _inherit_labels(value: Value, origin: Node) -> None:
    if (node := value.producer) and not node.origins:
        node.origins = origin.labels
        for operand in node.operands:
            _inherit_labels(operand, origin)
