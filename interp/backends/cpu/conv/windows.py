"""Sliding windows over images, in the terms of the product kernel."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.interleave import MAX_PLANES, Interleave
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise
from interp.backends.cpu.gemm.kernel import Indirection, WindowAxis
from interp.backends.cpu.gemm.tiling import matrix_rows
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Convolution
from interp.ops.spatial.window import Axis, Window
from interp.program.copies import pad_into
from interp.program.rules import is_float32
from interp.program.view import View, channels_last

_MAX_TAPS = 1 << 12
_FEW_CHANNELS = 16
"""Below this, a tap is too short a loop, and it pays to pad a copy so that taps join up."""


def _weights(node: Node) -> list[Value]:
    return node.operands[1:2] if isinstance(node.op, Convolution) else []


def window_of(node: Node) -> Window:
    op: Any = node.op
    return op.window(*(value.tensor for value in (node.operands[0], *_weights(node))))


def fits_kernel(node: Node) -> bool:
    kernel = [axis.kernel for axis in window_of(node)]
    taps = product(kernel)
    has_fixed_weights = all(value.tensor.static_shape for value in _weights(node))
    return (
        is_float32(node)
        and has_fixed_weights
        and len(kernel) <= 3
        and isinstance(taps, int)
        and taps <= _MAX_TAPS
    )


def has_non_finite_weights(node: Node) -> bool:
    """Return whether a weight is known to be NaN or infinite, so that a product with 0 shows."""
    weights = node.operands[1].constant
    return weights is not None and not np.isfinite(weights).all()


def as_image(build: Builder, x: View) -> View:
    """With its channels adjacent."""
    if x.is_adjacent(1):
        return x
    return _copy_image(build, build.empty(x.dtype, x.shape, channels_last(x.rank)), x)


def _copy_image(build: Builder, result: View, x: View) -> View:
    channels = x.shape[1]
    if channels not in range(2, MAX_PLANES + 1) or x.strides[-1] != 4 or x.dtype != FLOAT32:
        return build.compute(result, x)
    planes = [x.narrowed(1, channel, 1) for channel in range(build.estimate(channels))]
    views = as_matrices([result.narrowed(1, 0, 1), *planes], keep=1)
    launch_blockwise(
        build, Interleave(len(planes)), views, cost=len(planes), whole_rows=True, writes=[result]
    )
    return result


def in_space(window: Window) -> Window:
    """With three axes."""
    return (Axis(1, 1, 1, 1, 0, 0, 1),) * (3 - len(window)) + window


def window_axes(x: View, window: Window) -> list[WindowAxis]:
    """Along z, y and x."""
    strides = (0, 0, *x.strides[2:])[-3:]
    return [
        WindowAxis(a.count, a.stride, -a.before, a.size, a.span - 1, stride)
        for a, stride in zip(in_space(window), strides, strict=True)
    ]


def windows_over(build: Builder, x: View, window: Window, padding: Array) -> Indirection:
    """`padding` is the row that taps outside the image read."""
    if all(a.kernel == a.stride == 1 and a.before == 0 and a.count == a.size for a in window):
        pixels = x.moved(1, -1).reshaped((x.shape[0] * product(x.shape[2:]), x.shape[1]))
        if pixels:
            return matrix_rows(pixels.strides[0])
    z, y, across = window_axes(x, window)
    axes: Any = in_space(window)
    taps = list(itertools.product(*(range(0, a.span, a.dilation) for a in axes)))
    offsets = [i * z.stride + j * y.stride + k * across.stride for i, j, k in taps]
    positions = [position for tap in taps for position in tap]
    return Indirection(
        False, x.strides[0], z, y, across, len(taps), offsets, positions, build.constant(padding)
    )


def with_joined_taps(build: Builder, x: View, window: Window) -> tuple[View, Window, int]:
    """Where the taps along the last axis are adjacent in memory, take them as one long tap.

    Also returns how many were joined.
    """
    last, channels = window[-1], x.shape[1]
    assert isinstance(last.kernel, int)
    if last.dilation > 1 or last.kernel == 1:
        return as_image(build, x), window, 1
    if (last.before, last.after) != (0, 0) or not x.is_adjacent(1) or x.strides[-1] != 4 * channels:
        if x.is_adjacent(1) and build.estimate(channels) >= _FEW_CHANNELS:
            return x, window, 1
        size = last.before + last.size + last.after
        padded = build.empty(FLOAT32, (*x.shape[:-1], size), channels_last(x.rank))
        widths = [(0, 0)] * (x.rank - 1) + [(last.before, last.after)]
        x = pad_into(build, padded, x, widths, copy=partial(_copy_image, build))
    return (
        x,
        (*window[:-1], last._replace(size=x.shape[-1], kernel=1, before=0, after=0)),
        last.kernel,
    )
