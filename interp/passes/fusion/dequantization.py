"""Fuse DequantizeLinear into the GEMM or convolution that reads it, before constant folding.

Folding would turn quantised weights into floats, which are up to eight times as large. The fused
node scales its accumulators and not its operands, which rounds differently, so one whose result
reaches a threshold is left. Ranking or requantising is allowed: quantised models consist of that.
"""

from copy import copy

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.layout.reshape import Transpose
from interp.ops.linalg.matmul import Gemm, MatMul
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.linear import DequantizeLinear
from interp.ops.spatial.conv import Conv
from interp.passes.sensitivity import is_decision, is_threshold, sensitive_values


def fuse_dequantization(graph: Graph) -> Graph:
    if not any(isinstance(node.op, DequantizeLinear) for node in graph.nodes):
        return graph
    producers: dict[Value | None, Node] = {node.outputs[0]: node for node in graph.nodes}
    thresholded, sensitive = (sensitive_values(graph, each) for each in (is_threshold, is_decision))
    nodes = []
    for node in graph.nodes:
        y = node.outputs[0]
        nodes.append(node if y in thresholded else _fused(node, producers, y in sensitive) or node)
    return Graph(graph.inputs, nodes, graph.outputs).cut(graph.inputs, graph.outputs)


def _fused(node: Node, producers: dict[Value | None, Node], is_sensitive: bool) -> Node | None:
    if not isinstance(op := node.op, MatMul | Gemm | Conv):
        return None
    x, w, *bias = node.inputs
    left, right = producers.get(x), producers.get(w)
    swap = right if right and isinstance(right.op, Transpose) and right.op.perm == (1, 0) else None
    if swap and isinstance(op, MatMul):
        op, right = Gemm(transB=True), producers.get(swap.inputs[0])
    if not (right and isinstance(right.op, DequantizeLinear)):
        return None
    left = left if left and isinstance(left.op, DequantizeLinear) else None
    if _rounds_to_16_bits(right):
        # Only the weights may go unrounded: a bias would round the sums twice, and the other
        # operand may have more readers.
        if is_sensitive or any(bias) or getattr(op, "alpha", 1) != 1:
            return None
        left = None
    fused = copy(node)  # A new node would become the producer of the shared values.
    left_op = left.op_as(DequantizeLinear) if left else None
    fused.op = DequantizedGemm(product=op, left=left_op, right=right.op)
    fused.inputs = [*_padded(left.inputs if left else [x]), *_padded(right.inputs), *bias]
    fused.origins = tuple(label for n in (left, right, swap, node) if n for label in n.labels)
    return fused


def _rounds_to_16_bits(node: Node) -> bool:
    dtype, scale = node.op_as(DequantizeLinear).output_dtype, node.inputs[1:2]
    if dtype is None and scale and scale[0] and isinstance(scale[0].type, TensorType):
        dtype = scale[0].type.dtype
    return dtype is not None and dtype.itemsize == 2


def _padded(inputs: list[Value | None]) -> list[Value | None]:
    """Return the codes, the scale and the zero point, or None for each that is absent."""
    return [*inputs, None, None][:3]
