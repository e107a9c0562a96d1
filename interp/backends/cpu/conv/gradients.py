"""The gradients that no forward kernel computes: of a Conv's weights, and of MaxPool."""

from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import Address, Size, elements, kernel
from interp.backends.cpu.conv.direct import indirection_over
from interp.backends.cpu.conv.windows import fits_kernel, window_of
from interp.backends.cpu.gemm.kernel import (
    Indirection,
    WindowAxis,
    fill_indirection,
    indirection_bytes,
)
from interp.backends.cpu.gemm.packing import pack_at_run_time
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_nr, launch_gemm
from interp.backends.cpu.target import MAX_MR
from interp.ir.dims import Dim, ceil_div, product
from interp.ir.dtypes import FLOAT32, INT64, Array
from interp.ir.graph import Node
from interp.ops.spatial.conv import ConvWeightGradient
from interp.ops.spatial.window import Window
from interp.program.calls import named
from interp.program.copies import dense, dense_copy, pad_into, reshaped
from interp.program.expressions import Accumulator, Epilogue
from interp.program.view import View, channels_last, merged

_CHANNEL_BLOCK = 64


def _has_fixed_float_weights(node: Node) -> bool:
    w = node.outputs[0].tensor
    return w.dtype == FLOAT32 and w.rank <= 5 and w.static_shape is not None


def _im2col(build: Builder, x: View, window: Window) -> View:
    """Return im2col of `x`: [channels, *kernel, batch, *output], adjacent along the last axis.

    It is a view of a padded copy. Only a stride along that last axis makes a copy for each tap.
    """
    last = window[-1]
    widths: Any = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in window)]
    if any(pair != (0, 0) for pair in widths):
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        order = None if last.stride == 1 else build.order(x)
        x = pad_into(build, build.empty(FLOAT32, shape, order), x, widths)
    step = x.strides[-1]
    shape = [*x.shape[:-1], last.kernel, last.count]
    x = x.restrided(shape, (*x.strides[:-1], step * last.dilation, step * last.stride))
    if not x.is_adjacent(-1):
        x = dense_copy(build, x.moved(-2, 2)).moved(2, -2)
    batch, channel, *others, tap, position = x.strides
    taps = [stride * a.dilation for a, stride in zip(window, others, strict=False)]
    positions = [stride * a.stride for a, stride in zip(window, others, strict=False)]
    shape = [x.shape[1], *(a.kernel for a in window), x.shape[0], *(a.count for a in window)]
    return x.restrided(shape, (channel, *taps, tap, batch, *positions, position))


@named
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """Return the offset of each element of a view, in row-major order."""
    offsets = np.zeros(1, INT64)
    for size, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


@rule("interp::ConvWeightGradient", accepts=_has_fixed_float_weights)
def _weight_gradient(build: Builder, node: Node) -> View:
    """Lower the gradient to a GEMM that sums over pixels.

    M is the channels and taps of the kernel. K runs along a line, and each line is a GEMM tap.
    """
    op = node.op_as(ConvWeightGradient)
    x, dy = map(build.view, node.operands[:2])
    filters, channels, *taps = shape = node.outputs[0].tensor.shape
    groups, columns, split = op.group, filters // op.group, len(shape) - 1
    a = _im2col(build, x, op.window(node.operands[0].tensor, node.operands[2].tensor))
    (pixels,) = merged([a.restrided(a.shape[split:], a.strides[split:])])
    if not pixels.rank or not pixels.is_adjacent(-1):
        pixels = pixels.restrided((*pixels.shape, 1), (*pixels.strides, 4))
    lines = pixels.narrowed(-1, 0, 1)
    axes: list[tuple[Dim, Dim]] = [(1, 0), (1, 0), *zip(taps, a.strides[1:], strict=False)]
    z, y, across = (WindowAxis(size, 1, 0, size, 0, stride) for size, stride in axes[-3:])
    offsets = build.sized(INT64, [lines.size], _offsets, lines.shape, lines.strides)
    indirection = Indirection(False, a.strides[0], z, y, across, lines.size, offsets, 0, 0)
    grads = reshaped(build, dy.moved(1, -1), (pixels.size, groups, columns)).moved(1, 0)
    rows = channels * product(taps)
    problem = GemmProblem(
        a=a,
        a_origins=a.restrided((groups, 1, 1), (a.strides[0] * channels, 0, 0)),
        indirection=indirection,
        k=pixels.shape[-1],
        b=pack_at_run_time(build, grads, choose_nr(build, columns)),
        shape=shape,
        order=[*range(1, len(shape)), 0],
        arrange=lambda view: reshaped(build, view, (rows, groups, columns)).moved(1, 0),
    )
    return launch_gemm(build, problem, Epilogue(Accumulator(FLOAT32)), "conv_weights")


@rule("interp::MaxPoolGradient", accepts=fits_kernel)
def _max_pool_gradient(build: Builder, node: Node) -> View:
    x, dy = (dense(build, build.view(v).moved(1, -1)).moved(-1, 1) for v in node.operands)
    batch, channels, *sizes = x.shape
    result = build.empty(FLOAT32, x.shape, channels_last(x.rank))
    indirection = indirection_over(build, x, window_of(node), np.zeros(1, FLOAT32))
    pixels = product(sizes), product(dy.shape[2:])
    arguments = MaxUnpoolArguments(result, x, dy, indirection, channels, *pixels)
    tasks = batch * ceil_div(channels, _CHANNEL_BLOCK)
    scratch = indirection_bytes(indirection.taps) + 8 * _CHANNEL_BLOCK
    build.launch(max_unpool, arguments, tasks, scratch=scratch, writes=[result])
    return result


class MaxUnpoolArguments(NamedTuple):
    """All three images are dense NHWC."""

    result: Address
    image: Address
    grad: Address
    indirection: Indirection
    channels: Size
    pixels: Size
    pooled_pixels: Size


@kernel
def max_unpool(u: MaxUnpoolArguments, task: int, scratch: int) -> int:
    """Add each window's gradient where its first greatest element is."""
    image, block = divmod(task, (u.channels + _CHANNEL_BLOCK - 1) // _CHANNEL_BLOCK)
    left, taps = block * _CHANNEL_BLOCK, u.indirection.taps
    count, table = min(_CHANNEL_BLOCK, u.channels - left), elements(scratch, np.int64)
    best = elements(scratch + indirection_bytes(taps), np.float32)
    chosen = elements(scratch + indirection_bytes(taps) + 4 * _CHANNEL_BLOCK, np.int32)
    for pixel in range(image * u.pixels, (image + 1) * u.pixels):
        total = elements(u.result + 4 * (pixel * u.channels + left), np.float32)
        for c in range(count):
            total[c] = 0
    for row in range(image * u.pooled_pixels, (image + 1) * u.pooled_pixels):
        fill_indirection(u.indirection, u.image + 4 * left, row, 1, 0, taps, table)
        for c in range(count):
            best[c], chosen[c] = -np.inf, -1
        for tap in range(taps - 1, -1, -1):
            if table[tap * MAX_MR] != u.indirection.padding:
                x = elements(table[tap * MAX_MR], np.float32)
                for c in range(count):
                    wins = (x[c] >= best[c]) | (x[c] != x[c])
                    best[c], chosen[c] = (
                        x[c] if wins else best[c],
                        np.int32(tap) if wins else chosen[c],
                    )
        grad = elements(u.grad + 4 * (row * u.channels + left), np.float32)
        for tap in range(taps):
            if table[tap * MAX_MR] != u.indirection.padding:
                total = elements(table[tap * MAX_MR] - u.image + u.result, np.float32)
                for c in range(count):
                    total[c] += grad[c] if chosen[c] == tap else np.float32(0)
    return 0
