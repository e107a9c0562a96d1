"""Convolutions and pools. They read and write images with their channels last."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Routine
from interp.backends.cpu.launches.channelwise import has_small_groups, launch_channelwise
from interp.backends.cpu.launches.epilogues import Finish
from interp.backends.cpu.launches.images import (
    as_image,
    fits_kernel,
    has_non_finite_weights,
    window_of,
    windows_over,
    with_joined_taps,
)
from interp.backends.cpu.launches.products import Contraction, launch_product
from interp.backends.cpu.launches.weights import (
    Packed,
    filter_panel_width,
    pack_constant,
    pack_in_run,
    tile_height,
)
from interp.backends.cpu.launches.winograd.launch import launch_winograd, plan_winograd
from interp.backends.cpu.routines.tiles import NarrowTile, ProductTile
from interp.backends.cpu.rule import rule
from interp.ir.dims import evaluate, product
from interp.ir.dtypes import FLOAT32, FLOAT64, Array
from interp.ir.graph import Node, Value
from interp.lowering.copies import reshaped
from interp.lowering.expressions import Apply, Expression
from interp.lowering.joins import channels_last
from interp.lowering.view import View
from interp.ops.spatial.conv import Conv
from interp.ops.spatial.pool import AveragePool
from interp.ops.spatial.window import Axis, counts
from interp.runtime.backend import Sizes


def _packed(build: Builder, w: Value, groups: int, width: int) -> Packed:
    """As [groups, taps × channels, filters]."""
    filters, *rest = w.tensor.shape
    shape: Any = (groups, filters // groups, *rest)
    order = [0, *range(3, len(shape)), 2, 1]
    if w.constant is not None:
        return pack_constant(build, w.constant.reshape(shape).transpose(order), 1, width)
    view = reshaped(build, build.view(w), shape).transposed(order)
    return pack_in_run(build, reshaped(build, view, (groups, product(rest), shape[1])), width)


def direct_contraction(
    build: Builder, node: Node, groups: int, *, may_be_narrow: bool = False
) -> Contraction:
    """A Conv without its bias, as the sum of all products of an input and a weight."""
    x, w, window = build.view(node.operands[0]), node.operands[1], window_of(node)
    x, window, joined = (
        with_joined_taps(build, x, window) if groups == 1 else (as_image(build, x), window, 1)
    )
    shape, channels = node.outputs[0].tensor.shape, w.tensor.shape[1]
    lanes = build.machine.target.lanes
    filters, depth = shape[1] // groups, channels * joined
    windows = windows_over(build, x, window, np.zeros(build.estimate(depth), FLOAT32))
    width = filter_panel_width(build, filters)
    tile: Routine = ProductTile(width // lanes, height=tile_height(build, width))
    if may_be_narrow and _is_narrow(
        build.typical(filters), windows.taps, build.typical(depth), lanes
    ):
        tile, width = NarrowTile(), 1
    grouped = (shape[0] * product(shape[2:]), groups, filters)
    return Contraction(
        tile,
        View(x.buffer, FLOAT32, (groups, 1, 1), (4 * channels, 0, 0), x.offset),
        windows,
        depth,
        _packed(build, w, groups, width),
        shape,
        channels_last(len(shape)),
        lambda view: reshaped(build, view, grouped).moved(1, 0),
        stores_in_order=True,
    )


def _is_narrow(filters: int, taps: int, depth: int, lanes: int) -> bool:
    """A narrow tile saves the multiplications of spare lanes, but has to add up the lanes."""
    return filters * (taps * (-(-depth // lanes) + 1) + 6) < taps * depth and filters < lanes


@rule("Conv", kind="anchor", accepts=fits_kernel)
def convolve(build: Builder, node: Node, finish: Finish) -> View:
    x, w, *bias = node.operands
    groups = node.op_as(Conv).group

    def with_bias(sums: Expression) -> Expression:
        for value in bias:
            shape = (w.tensor.shape[0], *[1] * (x.tensor.rank - 2))
            sums = Apply("Add", FLOAT32, (sums, reshaped(build, build.view(value), shape)))
        return finish(sums)

    if has_small_groups(node, build.machine.target.lanes) and not has_non_finite_weights(node):
        weights = _packed(build, w, 1, build.machine.target.lanes).view
        return launch_channelwise(build, node, "weighted", with_bias, weights)
    if groups == 1 and (plan := plan_winograd(build, node)):
        return launch_winograd(build, node, *plan, with_bias)
    contraction = direct_contraction(build, node, groups, may_be_narrow=True)
    return launch_product(build, contraction, with_bias, "conv")


@rule("MaxPool", kind="anchor", accepts=fits_kernel)
def _max_pool(build: Builder, node: Node, finish: Finish) -> View:
    return launch_channelwise(build, node, "max", finish)


@rule("AveragePool", kind="anchor", accepts=fits_kernel)
def _average_pool(build: Builder, node: Node, finish: Finish) -> View:
    op, window = node.op_as(AveragePool), window_of(node)

    def make(sizes: Sizes) -> Array:
        concrete = [Axis(*(evaluate(dim, sizes) for dim in axis)) for axis in window]
        return op.divisors(tuple(concrete))

    def averaged(sums: Expression) -> Expression:
        return finish(Apply("Cast", FLOAT32, (Apply("Div", FLOAT64, (sums, divisors)),)))

    divisors = build.sized(FLOAT64, counts(window), make)
    return launch_channelwise(build, node, "sum", averaged)
