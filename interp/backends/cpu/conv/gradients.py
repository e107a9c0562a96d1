"""The parts of the backward pass that no forward kernel computes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import (
    Address,
    Size,
    elements,
    kernel,
)
from interp.backends.cpu.conv.windows import fits_kernel, window_of, windows_over
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.gemm.kernel import (
    Indirection,
    WindowAxis,
    fill_indirection,
    indirection_bytes,
)
from interp.backends.cpu.gemm.packing import pack_at_run_time
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_nr, launch_gemm
from interp.backends.cpu.target import TILE_ROWS
from interp.ir import dims
from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, INT64, Array
from interp.ir.graph import Node
from interp.ops.spatial.conv import ConvWeightGradient
from interp.ops.spatial.window import Window
from interp.program.calls import named
from interp.program.copies import dense, dense_copy, pad_into, reshaped
from interp.program.expressions import Accumulator, Epilogue
from interp.program.view import View, channels_last, merged

CHANNEL_BLOCK = 64


def _is_plain_convolution(node: Node) -> bool:
    w = node.outputs[0].tensor
    return w.dtype == FLOAT32 and w.rank <= 5 and w.static_shape is not None


def _unfolded(build: Builder, x: View, window: Window) -> View:
    """What each tap sees, as [channels, *kernel, batch, *counts], adjacent along the last axis.

    It is a view of a padded copy. Only a stride along that last axis makes a copy for each tap.
    """
    last = window[-1]
    widths: Any = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in window)]
    if any(pair != (0, 0) for pair in widths):
        shape = [
            before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)
        ]
        order = None if last.stride == 1 else build.order(x)
        x = pad_into(build, build.empty(FLOAT32, shape, order), x, widths)
    step = x.strides[-1]
    x = replace(
        x,
        shape=(*x.shape[:-1], last.kernel, last.count),
        strides=(*x.strides[:-1], step * last.dilation, step * last.stride),
    )
    if not x.is_adjacent(-1):
        x = dense_copy(build, x.moved(-2, 2)).moved(2, -2)
    batch, channel, *others, tap, position = x.strides
    pairs = list(zip(window, others, strict=False))
    return replace(
        x,
        shape=(x.shape[1], *(a.kernel for a in window), x.shape[0], *(a.count for a in window)),
        strides=(
            *(channel, *(s * a.dilation for a, s in pairs), tap),
            *(batch, *(s * a.stride for a, s in pairs), position),
        ),
    )


@named
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """Make a table of the offset of each element of a view, in row-major order."""
    offsets = np.zeros(1, INT64)
    for size, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


@rule("interp::ConvWeightGradient", accepts=_is_plain_convolution)
def _weight_gradient(build: Builder, node: Node) -> View:
    """A product that sums over pixels. Its rows are the channels and taps of the kernel, its own
    taps are the lines of the images, and its depth runs along a line."""
    op = node.op_as(ConvWeightGradient)
    x, dy = map(build.view, node.operands[:2])
    filters, channels, *kernel = shape = node.outputs[0].tensor.shape
    groups, columns, split = op.group, filters // op.group, len(shape) - 1
    seen = _unfolded(build, x, op.window(node.operands[0].tensor, node.operands[2].tensor))
    (pixels,) = merged([replace(seen, shape=seen.shape[split:], strides=seen.strides[split:])])
    if not pixels.rank or not pixels.is_adjacent(-1):
        pixels = replace(pixels, shape=(*pixels.shape, 1), strides=(*pixels.strides, 4))
    lines = pixels.narrowed(-1, 0, 1)
    axes: list[tuple[Dim, Dim]] = [(1, 0), (1, 0), *zip(kernel, seen.strides[1:], strict=False)]
    z, y, across = (WindowAxis(size, 1, 0, size, 0, stride) for size, stride in axes[-3:])
    offsets = build.sized(INT64, [lines.size], _offsets, lines.shape, lines.strides)
    windows = Indirection(False, seen.strides[0], z, y, across, lines.size, offsets, 0, 0)
    grads = reshaped(build, dy.moved(1, -1), (pixels.size, groups, columns)).moved(1, 0)
    packed = pack_at_run_time(build, grads, choose_nr(build, columns))
    rows = channels * product(kernel)
    contraction = GemmProblem(
        a=seen,
        a_origins=replace(seen, shape=(groups, 1, 1), strides=(seen.strides[0] * channels, 0, 0)),
        indirection=windows,
        k=pixels.shape[-1],
        b=packed,
        shape=shape,
        order=[*range(1, len(shape)), 0],
        arrange=lambda view: reshaped(build, view, (rows, groups, columns)).moved(1, 0),
    )
    return launch_gemm(build, contraction, Epilogue(Accumulator(FLOAT32)), "conv_weights")


def _dense_image(build: Builder, view: View) -> View:
    return dense(build, view.moved(1, -1)).moved(-1, 1)


@rule("interp::MaxPoolGradient", accepts=fits_kernel)
def _max_pool_gradient(build: Builder, node: Node) -> View:
    x, dy = (_dense_image(build, build.view(value)) for value in node.operands)
    batch, channels, *sizes = x.shape
    result = build.empty(FLOAT32, x.shape, channels_last(x.rank))
    windows = windows_over(build, x, window_of(node), np.zeros(1, FLOAT32))
    arguments = Unpooling(result, x, dy, windows, channels, product(sizes), product(dy.shape[2:]))
    tasks = batch * dims.ceil_div(channels, CHANNEL_BLOCK)
    build.launch(
        max_unpool, arguments, tasks, scratch=unpooling_scratch(windows.taps), writes=[result]
    )
    return result


class Unpooling(NamedTuple):
    """The images have their channels last and no gaps."""

    result: Address
    image: Address
    grad: Address
    windows: Indirection
    channels: Size
    pixels: Size
    pooled_pixels: Size


def unpooling_scratch(taps: int) -> int:
    return indirection_bytes(taps) + 8 * CHANNEL_BLOCK


@kernel
def max_unpool(u: Unpooling, task: int, scratch: int) -> int:
    """Add each window's gradient where its first greatest element is."""
    image, block = divmod(task, ceil_div(u.channels, CHANNEL_BLOCK))
    left, taps = block * CHANNEL_BLOCK, u.windows.taps
    count, table = min(CHANNEL_BLOCK, u.channels - left), elements(scratch, np.int64)
    best = elements(scratch + indirection_bytes(taps), np.float32)
    chosen = elements(scratch + indirection_bytes(taps) + 4 * CHANNEL_BLOCK, np.int32)
    for pixel in range(image * u.pixels, (image + 1) * u.pixels):
        total = elements(u.result + 4 * (pixel * u.channels + left), np.float32)
        for c in range(count):
            total[c] = 0
    for row in range(image * u.pooled_pixels, (image + 1) * u.pooled_pixels):
        fill_indirection(u.windows, u.image + 4 * left, row, 1, 0, taps, table)
        for c in range(count):
            best[c], chosen[c] = -np.inf, -1
        for tap in range(taps - 1, -1, -1):
            if table[tap * TILE_ROWS] != u.windows.padding:
                x = elements(table[tap * TILE_ROWS], np.float32)
                for c in range(count):
                    wins = (x[c] >= best[c]) | (x[c] != x[c])
                    best[c], chosen[c] = (
                        x[c] if wins else best[c],
                        np.int32(tap) if wins else chosen[c],
                    )
        grad = elements(u.grad + 4 * (row * u.channels + left), np.float32)
        for tap in range(taps):
            if table[tap * TILE_ROWS] != u.windows.padding:
                total = elements(table[tap * TILE_ROWS] - u.image + u.result, np.float32)
                for c in range(count):
                    total[c] += grad[c] if chosen[c] == tap else np.float32(0)
    return 0
