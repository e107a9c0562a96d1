"""Attention and its gradient, neither of which stores the scores."""

from interp.backends.cpu.attention.gradient_tiling import launch_gradient
from interp.backends.cpu.attention.tiling import launch_forward, operands_of
from interp.backends.cpu.builder import Builder, rule
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ops.nn.attention_gradient import DotProductAttentionGradient
from interp.ops.nn.dot_product import DotProductAttention
from interp.program.view import View


def _is_float32(node: Node) -> bool:
    return node.outputs[0].tensor.dtype == FLOAT32


@rule("interp::DotProductAttention", accepts=_is_float32)
def _attention(build: Builder, node: Node) -> View:
    inputs = [build.view(value) if value else None for value in node.inputs]
    o = operands_of(
        build, node.op_as(DotProductAttention), node.outputs[0].tensor.shape[:-2], inputs
    )
    is_training = any(
        isinstance(each.op, DotProductAttentionGradient) for each in build.graph.nodes
    )
    return launch_forward(build, o, for_gradient=is_training).result


@rule("interp::DotProductAttentionGradient", accepts=_is_float32, several_outputs=True)
def _attention_gradient(build: Builder, node: Node) -> list[View]:
    op, dy = node.op_as(DotProductAttentionGradient), build.view(node.operands[0])
    inputs = [build.view(value) if value else None for value in node.inputs[1:]]
    o = operands_of(build, op, dy.shape[:-2], inputs)
    shapes = [value.tensor.shape if value in build.read else None for value in node.outputs]
    return launch_gradient(build, o, dy, shapes, of_mask=op.of_mask)
