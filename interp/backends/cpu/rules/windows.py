"""Convolutions and pools. They read and write images with their channels last."""

import math
from typing import Any, Literal

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.images import (
    as_image,
    channels_last,
    fits_kernel,
    window_of,
    windows_over,
    with_joined_taps,
)
from interp.backends.cpu.kernels.product import MAX_COLUMNS
from interp.backends.cpu.kernels.windows import Windows
from interp.backends.cpu.products import Contraction, Finish, launch_product
from interp.backends.cpu.routines.tiles import ChannelTile, ProductTile
from interp.backends.cpu.rule import rule
from interp.backends.cpu.weights import Packed, pack_constant, pack_in_run, panel_width
from interp.ir.dims import Dim, evaluate, product
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node, Value
from interp.lowering.copies import reshaped
from interp.lowering.expressions import Apply, Expression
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


def _contraction(
    build: Builder,
    node: Node,
    tile: Any,
    source: View,
    windows: Windows,
    depth: Dim,
    weights: Packed,
) -> Contraction:
    shape, groups = node.outputs[0].tensor.shape, source.shape[0]
    grouped = (shape[0] * product(shape[2:]), groups, shape[1] // groups)
    order = channels_last(len(shape))
    return Contraction(
        tile,
        source,
        windows,
        depth,
        weights,
        shape,
        order,
        lambda v: reshaped(build, v, grouped).moved(1, 0),
    )


def _by_channel(
    build: Builder,
    node: Node,
    kind: Literal["weighted", "sum", "max"],
    weights: Packed | None = None,
) -> Contraction:
    x = as_image(build, build.view(node.operands[0]))
    padding = np.full(MAX_COLUMNS, -math.inf if kind == "max" else 0, FLOAT32)
    source = View(x.buffer, FLOAT32, (1, 1, x.shape[1]), (0, 0, 4), x.offset)
    weights = weights or Packed(source, build.machine.target.lanes)
    windows = windows_over(build, x, window_of(node), padding)
    return _contraction(build, node, ChannelTile(kind), source, windows, 1, weights)


def direct_contraction(build: Builder, node: Node, groups: int) -> Contraction:
    """A Conv without its bias, as the sum of all products of an input and a weight."""
    x, w, window = build.view(node.operands[0]), node.operands[1], window_of(node)
    x, window, joined = (
        with_joined_taps(build, x, window) if groups == 1 else (as_image(build, x), window, 1)
    )
    filters, channels = w.tensor.shape[:2]
    weights = _packed(build, w, groups, panel_width(build, filters // groups))
    depth = channels * joined
    source = View(x.buffer, FLOAT32, (groups, 1, 1), (4 * channels, 0, 0), x.offset)
    windows = windows_over(build, x, window, np.zeros(build.estimate(depth), FLOAT32))
    tile = ProductTile(weights.width // build.machine.target.lanes)
    return _contraction(build, node, tile, source, windows, depth, weights)


@rule("Conv", kind="anchor", accepts=fits_kernel)
def convolve(build: Builder, node: Node, finish: Finish) -> View:
    x, w, *bias = node.operands
    groups = node.op_as(Conv).group

    def with_bias(sums: Expression) -> Expression:
        for value in bias:
            shape = (w.tensor.shape[0], *[1] * (x.tensor.rank - 2))
            sums = Apply("Add", FLOAT32, (sums, reshaped(build, build.view(value), shape)))
        return finish(sums)

    if groups > 1 and w.tensor.shape[:2] == (groups, 1):
        weights = _packed(build, w, 1, build.machine.target.lanes)
        return launch_product(
            build, _by_channel(build, node, "weighted", weights), with_bias, "depthwise"
        )
    return launch_product(build, direct_contraction(build, node, groups), with_bias, "conv")


@rule("MaxPool", kind="anchor", accepts=fits_kernel)
def _max_pool(build: Builder, node: Node, finish: Finish) -> View:
    return launch_product(build, _by_channel(build, node, "max"), finish, "pool")


@rule("AveragePool", kind="anchor", accepts=fits_kernel)
def _average_pool(build: Builder, node: Node, finish: Finish) -> View:
    op, window = node.op_as(AveragePool), window_of(node)

    def make(sizes: Sizes) -> Array:
        concrete = [Axis(*(evaluate(dim, sizes) for dim in axis)) for axis in window]
        return op.divisors(tuple(concrete))

    divisors = build.sized(FLOAT32, counts(window), make)
    contraction = _by_channel(build, node, "sum")
    return launch_product(
        build, contraction, lambda sums: finish(Apply("Div", FLOAT32, (sums, divisors))), "pool"
    )
