"""Convolutions and pools. They read and write images with their channels last."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.conv.depthwise.tiling import has_small_groups, launch_channelwise
from interp.backends.cpu.conv.windows import (
    as_image,
    fits_kernel,
    has_non_finite_weights,
    window_of,
    windows_over,
    with_joined_taps,
)
from interp.backends.cpu.conv.winograd.tiling import launch_winograd, plan_winograd
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel, NarrowMicrokernel
from interp.backends.cpu.gemm.packing import PackedMatrix, pack_at_run_time, pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_conv_nr, choose_mr, launch_gemm
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, FLOAT64
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Conv
from interp.ops.spatial.window import output_shape
from interp.program.copies import per_channel, reshaped
from interp.program.expressions import Accumulator, Apply, Epilogue
from interp.program.tables import pool_divisors
from interp.program.view import View, channels_last


def _packed(build: Builder, w: Value, groups: int, width: int) -> PackedMatrix:
    """As [groups, taps × channels, filters]."""
    filters, *rest = w.tensor.shape
    shape: Any = (groups, filters // groups, *rest)
    order = [0, *range(3, len(shape)), 2, 1]
    if (weights := build.weights(w)) is not None:
        return pack_constant(build, weights, shape, order, 1, width)
    view = reshaped(build, build.view(w), shape).transposed(order)
    return pack_at_run_time(build, reshaped(build, view, (groups, product(rest), shape[1])), width)


def direct_contraction(
    build: Builder, node: Node, groups: int, *, may_be_narrow: bool = False
) -> GemmProblem:
    """A Conv without its bias, as the sum of all products of an input and a weight."""
    x, w, window = build.view(node.operands[0]), node.operands[1], window_of(node)
    x, window, joined = (
        with_joined_taps(build, x, window) if groups == 1 else (as_image(build, x), window, 1)
    )
    shape, channels = node.outputs[0].tensor.shape, w.tensor.shape[1]
    lanes = build.lanes
    filters, depth = shape[1] // groups, channels * joined
    windows = windows_over(build, x, window, np.zeros(build.estimate(depth), FLOAT32))
    width = choose_conv_nr(build, filters)
    tile: Microkernel = GemmMicrokernel(width // lanes, mr=choose_mr(build, width))
    if may_be_narrow and _is_narrow(
        build.typical(filters), windows.taps, build.typical(depth), lanes
    ):
        tile, width = NarrowMicrokernel(), 1
    grouped = (shape[0] * product(shape[2:]), groups, filters)
    return GemmProblem(
        x,
        View(x.buffer, FLOAT32, (groups, 1, 1), (4 * channels, 0, 0), x.offset),
        windows,
        depth,
        _packed(build, w, groups, width),
        shape,
        channels_last(len(shape)),
        lambda view: reshaped(build, view, grouped).moved(1, 0),
        microkernel=tile,
        stores_in_order=True,
    )


def _is_narrow(filters: int, taps: int, depth: int, lanes: int) -> bool:
    """A narrow tile saves the multiplications of spare lanes, but has to add up the lanes."""
    return filters * (taps * (-(-depth // lanes) + 1) + 6) < taps * depth and filters < lanes


def with_bias(build: Builder, node: Node, epilogue: Epilogue) -> Epilogue:
    """Put the bias of a Conv or a ConvTranspose, if it has one, before its epilogue."""
    for value in node.operands[2:]:
        bias = per_channel(build, build.view(value), node.outputs[0].tensor.rank)
        epilogue = epilogue.after(Apply("Add", FLOAT32, (Accumulator(FLOAT32), bias)))
    return epilogue


@rule("Conv", kind="anchor", accepts=fits_kernel)
def convolve(build: Builder, node: Node, epilogue: Epilogue) -> View:
    w, groups = node.operands[1], node.op_as(Conv).group
    epilogue = with_bias(build, node, epilogue)
    if has_small_groups(node, build.lanes) and not has_non_finite_weights(node):
        weights = _packed(build, w, 1, build.lanes).panels
        return launch_channelwise(build, node, "weighted", epilogue, weights)
    if groups == 1 and (plan := plan_winograd(build, node)):
        return launch_winograd(build, node, *plan, epilogue)
    contraction = direct_contraction(build, node, groups, may_be_narrow=True)
    return launch_gemm(build, contraction, epilogue, "conv")


@rule("MaxPool", kind="anchor", accepts=fits_kernel)
def _max_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    return launch_channelwise(build, node, "max", epilogue)


@rule("AveragePool", kind="anchor", accepts=fits_kernel)
def _average_pool(build: Builder, node: Node, epilogue: Epilogue) -> View:
    window = window_of(node)
    divisors = build.sized(FLOAT64, output_shape(window), pool_divisors, node.op, window)
    mean = Apply("Cast", FLOAT32, (Apply("Div", FLOAT64, (Accumulator(FLOAT64), divisors)),))
    return launch_channelwise(build, node, "sum", epilogue.after(mean))
