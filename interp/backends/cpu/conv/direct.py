"""Direct convolution, as a GEMM that reads the image through an indirection buffer.

For each group, M is the output pixels, N the filters, and K the channels at each tap of the window.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.windows import as_image, copy_image, in_3d, window_axes, window_of
from interp.backends.cpu.gemm.kernel import Indirection
from interp.backends.cpu.gemm.microkernels import NarrowMicrokernel
from interp.backends.cpu.gemm.packing import PackedMatrix, pack_at_run_time, pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_conv_nr, matrix_rows
from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Conv
from interp.ops.spatial.window import Window
from interp.program.copies import pad_into, reshaped
from interp.program.view import View, channels_last

_FEW_CHANNELS = 16  # Fewer make too short a loop, and it pays to pad a copy so that taps merge.


def conv_problem(build: Builder, node: Node, *, may_be_narrow: bool = False) -> GemmProblem:
    """Return the GEMM of a Conv without its bias. `may_be_narrow` allows `NarrowMicrokernel`."""
    (image, w), groups = node.operands[:2], node.op_as(Conv).group
    shape, channels = node.outputs[0].tensor.shape, w.tensor.shape[1]
    x, window, merged = _merge_taps(build, build.view(image), window_of(node), groups)
    m, n, k = shape[0] * product(shape[2:]), shape[1] // groups, channels * merged
    indirection = indirection_over(build, x, window, np.zeros(build.estimate(k), FLOAT32))
    is_narrow = may_be_narrow and _narrow_pays(build, n, indirection.taps, k)
    return GemmProblem(
        a=x,
        a_origins=x.restrided((groups, 1, 1), (4 * channels, 0, 0)),
        indirection=indirection,
        k=k,
        b=pack_filters(build, w, groups, 1 if is_narrow else choose_conv_nr(build, n)),
        shape=shape,
        order=channels_last(len(shape)),
        arrange=lambda view: reshaped(build, view, (m, groups, n)).moved(1, 0),
        microkernel=NarrowMicrokernel() if is_narrow else None,
        stores_in_order=True,
    )


def _narrow_pays(build: Builder, filters: Dim, taps: int, channels: Dim) -> bool:
    """Return whether vectors along K pay. They waste no lanes on N, but must add up their lanes."""
    n, k, lanes = build.typical(filters), build.typical(channels), build.lanes
    return n < lanes and n * (taps * (-(-k // lanes) + 1) + 6) < taps * k


def pack_filters(build: Builder, w: Value, groups: int, nr: int) -> PackedMatrix:
    """Pack a Conv's weights as B, which is [groups, taps × channels, filters of a group]."""
    filters, *rest = w.tensor.shape
    shape: Any = (groups, filters // groups, *rest)
    order = [0, *range(3, len(shape)), 2, 1]
    if (weights := build.weights(w)) is not None:
        return pack_constant(build, weights, shape, order, 1, nr)
    view = reshaped(build, build.view(w), shape).transposed(order)
    return pack_at_run_time(build, reshaped(build, view, (groups, product(rest), shape[1])), nr)


def indirection_over(build: Builder, x: View, window: Window, padding: Array) -> Indirection:
    """Describe the indirection buffer over `x`. Taps outside the image read the row `padding`."""
    if all(a.kernel == a.stride == 1 and a.before == 0 and a.count == a.size for a in window):
        pixels = x.moved(1, -1).reshaped((x.shape[0] * product(x.shape[2:]), x.shape[1]))
        if pixels:
            return matrix_rows(pixels.strides[0])
    z, y, across = window_axes(x, window)
    axes: Any = in_3d(window)
    taps = list(itertools.product(*(range(0, a.span, a.dilation) for a in axes)))
    offsets = [i * z.stride + j * y.stride + k * across.stride for i, j, k in taps]
    positions = [position for tap in taps for position in tap]
    return Indirection(
        False, x.strides[0], z, y, across, len(taps), offsets, positions, build.constant(padding)
    )


def _merge_taps(build: Builder, x: View, window: Window, groups: int) -> tuple[View, Window, int]:
    """Merge the taps along x into one, where they are adjacent in memory or can be made so.

    Return the image, its window, and the number of merged taps.
    """
    last, channels = window[-1], x.shape[1]
    assert isinstance(last.kernel, int)
    if groups > 1 or last.dilation > 1 or last.kernel == 1:
        return as_image(build, x), window, 1
    if (last.before, last.after) != (0, 0) or not x.is_adjacent(1) or x.strides[-1] != 4 * channels:
        if x.is_adjacent(1) and build.expects(channels, _FEW_CHANNELS):
            return x, window, 1
        size = last.before + last.size + last.after
        padded = build.empty(FLOAT32, (*x.shape[:-1], size), channels_last(x.rank))
        widths = [(0, 0)] * (x.rank - 1) + [(last.before, last.after)]
        x = pad_into(build, padded, x, widths, copy=partial(copy_image, build))
    merged = last._replace(size=x.shape[-1], kernel=1, before=0, after=0)
    return x, (*window[:-1], merged), last.kernel
