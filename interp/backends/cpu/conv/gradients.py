"""The parts of the backward pass that no forward kernel computes."""

from dataclasses import replace
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.conv.windows import fits_kernel, window_of, windows_over
from interp.backends.cpu.gemm.kernel import Indirection, WindowAxis
from interp.backends.cpu.gemm.packing import pack_at_run_time
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_nr, launch_gemm
from interp.backends.cpu.indexing.gather import index_error
from interp.backends.cpu.indexing.scatter_kernel import (
    CHANNEL_BLOCK,
    Scattering,
    Unpooling,
    max_unpool,
    scatter_add,
    unpooling_scratch,
)
from interp.ir.dims import Dim, ceil_div, minimum, product
from interp.ir.dtypes import FLOAT32, INT32, INT64, Array
from interp.ir.graph import Node
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.spatial.conv import ConvWeightGradient
from interp.ops.spatial.window import Window
from interp.program.calls import Call, named
from interp.program.copies import dense, dense_copy, dense_indices, pad_into, reshaped
from interp.program.expressions import Accumulator, Epilogue
from interp.program.view import View, channels_last, merged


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
    tasks = batch * ceil_div(channels, CHANNEL_BLOCK)
    build.launch(
        max_unpool, arguments, tasks, scratch=unpooling_scratch(windows.taps), writes=[result]
    )
    return result


def _gathers_floats(node: Node) -> bool:
    grad, indices, _ = (value.tensor for value in node.operands)
    return grad.dtype == FLOAT32 and indices.dtype in (INT32, INT64)


@rule("interp::GatherGradient", accepts=_gathers_floats)
def _gather_gradient(build: Builder, node: Node) -> View:
    grad, indices = map(build.view, node.operands[:2])
    result = build.empty(FLOAT32, node.outputs[0].tensor.shape)
    axis = node.op_as(GatherGradient).axis % result.rank
    size, length = result.shape[axis], product(result.shape[axis + 1 :])
    bands = minimum(size, 4 * build.target.threads)
    arguments = Scattering(
        result, dense(build, grad), dense_indices(build, indices), size, indices.size, length, bands
    )
    tasks, scratch = product(result.shape[:axis]) * bands, 8 * (length + indices.size + size)
    build.launch(
        scatter_add,
        arguments,
        tasks,
        scratch=scratch,
        writes=[result],
        errors=(Call.of(index_error, size),),
    )
    return result
