"""Join products with the DequantizeLinear nodes before them, ahead of all folding.

Folding would turn quantised weights into floats, which are up to eight times as large. A joined
product scales its sums and not its factors, which rounds otherwise, so one that is exposed to a
threshold is left. One that is only ranked or quantised again is what quantised models consist of.
"""

from copy import copy

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.layout.reshape import Transpose
from interp.ops.linalg.matmul import Gemm, MatMul
from interp.ops.quantization.dequantized import DequantizedGemm
from interp.ops.quantization.linear import DequantizeLinear
from interp.ops.spatial.conv import Conv
from interp.passes.exposure import exposed_values, is_decision, is_threshold


def with_dequantized_products(graph: Graph) -> Graph:
    """`graph` has no types yet, and stays as it is. The result shares its values."""
    if not any(isinstance(node.op, DequantizeLinear) for node in graph.nodes):
        return graph
    makers: dict[Value | None, Node] = {node.outputs[0]: node for node in graph.nodes}
    exposed, decided = (exposed_values(graph, each) for each in (is_threshold, is_decision))
    nodes = [
        node
        if node.outputs[0] in exposed
        else _joined(node, makers, node.outputs[0] in decided) or node
        for node in graph.nodes
    ]
    return Graph(graph.inputs, nodes, graph.outputs).cut(graph.inputs, graph.outputs)


def _joined(node: Node, makers: dict[Value | None, Node], is_decided: bool) -> Node | None:
    if not isinstance(product := node.op, MatMul | Gemm | Conv):
        return None
    x, w, *bias = node.inputs
    left, right = makers.get(x), makers.get(w)
    turn = right if right and isinstance(right.op, Transpose) and right.op.perm == (1, 0) else None
    if turn and isinstance(product, MatMul):
        product, right = Gemm(transB=True), makers.get(turn.inputs[0])
    if not (right and isinstance(right.op, DequantizeLinear)):
        return None
    left = left if left and isinstance(left.op, DequantizeLinear) else None
    if _gives_halves(right):
        # Only the weights may go unrounded: a bias would round the sums twice, and the other
        # factor may have more readers.
        if is_decided or any(bias) or getattr(product, "alpha", 1) != 1:
            return None
        left = None
    joined = copy(node)  # A new node would become the producer of the shared values.
    joined.op = DequantizedGemm(
        product=product, left=left.op_as(DequantizeLinear) if left else None, right=right.op
    )
    joined.inputs = [*_three(left.inputs if left else [x]), *_three(right.inputs), *bias]
    joined.origins = tuple(label for n in (left, right, turn, node) if n for label in n.labels)
    return joined


def _gives_halves(node: Node) -> bool:
    """Tell whether a DequantizeLinear is known to round its result to 16 bits."""
    dtype, scale = node.op_as(DequantizeLinear).output_dtype, node.inputs[1:2]
    if dtype is None and scale and scale[0] and isinstance(scale[0].type, TensorType):
        dtype = scale[0].type.dtype
    return dtype is not None and dtype.itemsize == 2


def _three(inputs: list[Value | None]) -> list[Value | None]:
    """Codes, scale and zero point."""
    return [*inputs, None, None][:3]
