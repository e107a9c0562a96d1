"""The rules for Conv and the pools, which choose a kernel."""

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.conv.depthwise import has_small_groups, launch_depthwise
from interp.backends.cpu.conv.direct import conv_problem, pack_filters
from interp.backends.cpu.conv.windows import fits_kernel, has_non_finite_weights, window_of
from interp.backends.cpu.conv.winograd.tiling import try_winograd
from interp.backends.cpu.gemm.tiling import launch_gemm
from interp.ir.dtypes import FLOAT32, FLOAT64
from interp.ir.graph import Node
from interp.ops.spatial.conv import Conv
from interp.ops.spatial.window import output_shape
from interp.program.copies import per_channel
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.tables import pool_divisors
from interp.program.view import View


def with_bias(build: Builder, node: Node, epilogue: Epilogue) -> Epilogue:
    """Put any bias of a Conv or a ConvTranspose before its epilogue."""
    for value in node.operands[2:]:
        bias = per_channel(build, build.view(value), node.outputs[0].tensor.rank)
        epilogue = epilogue.after(Apply("Add", FLOAT32, (Accumulator(FLOAT32), bias)))
    return epilogue


@rule("Conv", kind="anchor", accepts=fits_kernel)
def lower_conv(build: Builder, node: Node, epilogue: Epilogue) -> View:
    epilogue = with_bias(build, node, epilogue)
    if has_small_groups(node, build.lanes) and not has_non_finite_weights(node):
        weights = pack_filters(build, node.operands[1], groups=1, nr=build.lanes).panels
        return launch_depthwise(build, node, "conv", epilogue, weights)
    if node.op_as(Conv).group == 1 and (result := try_winograd(build, node, epilogue)):
        return result
    return launch_gemm(build, conv_problem(build, node, may_be_narrow=True), epilogue, "conv")


@rule("MaxPool", kind="anchor", accepts=fits_kernel)
def _max_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    return launch_depthwise(build, node, "max", epilogue)


@rule("AveragePool", kind="anchor", accepts=fits_kernel)
def _average_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    window = window_of(node)
    divisors = build.sized(FLOAT64, output_shape(window), pool_divisors, node.op, window)
    mean = Apply("Cast", FLOAT32, (Apply("Div", FLOAT64, (Accumulator(FLOAT64), divisors)),))
    return launch_depthwise(build, node, "sum", epilogue.after(mean))
