"""Convolutions and pools. They read and write images with their channels last."""

import itertools
import math
from typing import Any, Literal

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels.product import MAX_COLUMNS
from interp.backends.cpu.kernels.windows import Travel, Windows
from interp.backends.cpu.products import Contraction, Finish, launch_product, matrix_rows
from interp.backends.cpu.routines.tiles import ChannelTile, ProductTile
from interp.backends.cpu.rule import is_float32, rule
from interp.backends.cpu.rules.padding import pad_into
from interp.backends.cpu.sweeps import Apply, Expression, dense_copy, reshaped
from interp.backends.cpu.view import View
from interp.backends.cpu.weights import Packed, pack_constant, pack_in_run, panel_width
from interp.ir.dims import Dim, evaluate, product
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Conv
from interp.ops.spatial.pool import AveragePool
from interp.ops.spatial.window import Axis, Window, counts
from interp.runtime.backend import Sizes

_MAX_TAPS = 1 << 12
_FEW_CHANNELS = 16
"""Below this, a tap is too short a loop, and it pays to pad a copy so that taps join up."""


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _window(node: Node) -> Window:
    op: Any = node.op
    return op.window(*(value.tensor for value in node.operands[:2]))


def _is_supported(node: Node) -> bool:
    kernel = [axis.kernel for axis in _window(node)]
    taps = product(kernel)
    has_fixed_weights = all(value.tensor.static_shape for value in node.operands[1:2])
    return (
        is_float32(node)
        and has_fixed_weights
        and len(kernel) <= 3
        and isinstance(taps, int)
        and taps <= _MAX_TAPS
    )


def _image(build: Builder, x: View) -> View:
    return x if x.is_adjacent(1) else dense_copy(build, x, _channels_last(x.rank))


def _windows(build: Builder, x: View, window: Window, padding: Array) -> Windows:
    if all(a.kernel == 1 and a.stride == 1 and a.before == a.after == 0 for a in window):
        pixels = x.moved(1, -1).reshaped((x.shape[0] * product(x.shape[2:]), x.shape[1]))
        if pixels:
            return matrix_rows(pixels.strides[0])
    spare = 3 - len(window)
    axes: Any = (Axis(1, 1, 1, 1, 0, 0, 1),) * spare + window
    strides = (0,) * spare + x.strides[2:]
    z, y, across = (
        Travel(a.count, a.stride, -a.before, a.size, a.span - 1, stride)
        for a, stride in zip(axes, strides, strict=True)
    )
    taps = list(itertools.product(*(range(0, a.span, a.dilation) for a in axes)))
    offsets = [sum(i * stride for i, stride in zip(tap, strides, strict=True)) for tap in taps]
    positions = [position for tap in taps for position in tap]
    return Windows(
        False, x.strides[0], z, y, across, len(taps), offsets, positions, build.constant(padding)
    )


def _with_joined_taps(build: Builder, x: View, window: Window) -> tuple[View, Window, int]:
    """Where the taps along the last axis are adjacent in memory, take them as one long tap.

    Also returns how many were joined.
    """
    last, channels = window[-1], x.shape[1]
    assert isinstance(last.kernel, int)
    if last.dilation > 1 or last.kernel == 1:
        return _image(build, x), window, 1
    if (last.before, last.after) != (0, 0) or not x.is_adjacent(1) or x.strides[-1] != 4 * channels:
        if x.is_adjacent(1) and build.estimate(channels) >= _FEW_CHANNELS:
            return x, window, 1
        size = last.before + last.size + last.after
        padded = build.empty(FLOAT32, (*x.shape[:-1], size), _channels_last(x.rank))
        x = pad_into(build, padded, x, [(0, 0)] * (x.rank - 1) + [(last.before, last.after)])
    return (
        x,
        (*window[:-1], last._replace(size=x.shape[-1], kernel=1, before=0, after=0)),
        last.kernel,
    )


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
    order = _channels_last(len(shape))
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
    x = _image(build, build.view(node.operands[0]))
    padding = np.full(MAX_COLUMNS, -math.inf if kind == "max" else 0, FLOAT32)
    source = View(x.buffer, FLOAT32, (1, 1, x.shape[1]), (0, 0, 4), x.offset)
    weights = weights or Packed(source, build.machine.target.lanes)
    windows = _windows(build, x, _window(node), padding)
    return _contraction(build, node, ChannelTile(kind), source, windows, 1, weights)


def _by_group(build: Builder, node: Node, groups: int) -> Contraction:
    x, w, window = build.view(node.operands[0]), node.operands[1], _window(node)
    x, window, joined = (
        _with_joined_taps(build, x, window) if groups == 1 else (_image(build, x), window, 1)
    )
    filters, channels = w.tensor.shape[:2]
    weights = _packed(build, w, groups, panel_width(build, filters // groups))
    depth = channels * joined
    source = View(x.buffer, FLOAT32, (groups, 1, 1), (4 * channels, 0, 0), x.offset)
    windows = _windows(build, x, window, np.zeros(build.estimate(depth), FLOAT32))
    tile = ProductTile(weights.width // build.machine.target.lanes)
    return _contraction(build, node, tile, source, windows, depth, weights)


@rule("Conv", kind="anchor", accepts=_is_supported)
def _conv(build: Builder, node: Node, finish: Finish) -> View:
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
    return launch_product(build, _by_group(build, node, groups), with_bias, "conv")


@rule("MaxPool", kind="anchor", accepts=_is_supported)
def _max_pool(build: Builder, node: Node, finish: Finish) -> View:
    return launch_product(build, _by_channel(build, node, "max"), finish, "pool")


@rule("AveragePool", kind="anchor", accepts=_is_supported)
def _average_pool(build: Builder, node: Node, finish: Finish) -> View:
    op, window = node.op_as(AveragePool), _window(node)

    def make(sizes: Sizes) -> Array:
        concrete = [Axis(*(evaluate(dim, sizes) for dim in axis)) for axis in window]
        return op.divisors(tuple(concrete))

    divisors = build.sized(FLOAT32, counts(window), make)
    contraction = _by_channel(build, node, "sum")
    return launch_product(
        build, contraction, lambda sums: finish(Apply("Div", FLOAT32, (sums, divisors))), "pool"
    )
