"""ConvTranspose, as convolutions whose channels are then spread over space.

Before cropping, output `q * stride + phase` of an axis is the sum, over `j`, of input `q - j` times
tap `j * stride + phase`. So each phase is a Conv of stride 1, and phases that have equally many
taps are the filters of a single one.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.conv.rules import convolve, with_bias
from interp.backends.cpu.conv.windows import as_image, fits_kernel, has_non_finite_weights
from interp.backends.cpu.gemm.packing import pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_conv_nr, launch_gemm, matrix_rows
from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Epilogue, with_views
from interp.program.view import View, channels_last


class _Phases(NamedTuple):
    """Consecutive phases of one axis, and their Conv's geometry."""

    first: int
    number: int
    stride: int
    taps: int
    """How many each phase has: none, where the kernel is shorter than the stride."""
    pads: tuple[int, int]


class _Spreading(NamedTuple):
    """How one axis is computed."""

    stride: int
    blocks: Dim
    """How many values `q` takes."""
    cropped: int
    """How many of the first outputs are not wanted."""
    phases: list[_Phases]


def _window(node: Node) -> Any:
    return node.op_as(ConvTranspose).window(*(value.tensor for value in node.operands[:2]))


def _is_supported(node: Node) -> bool:
    """The convolutions multiply weights by padding, which the definition does not have."""
    return (
        fits_kernel(node)
        and not has_non_finite_weights(node)
        and all(
            a.dilation == 1 and isinstance(a.before, int) and isinstance(a.after, int)
            for a in _window(node)
        )
    )


@rule("ConvTranspose", kind="anchor", accepts=_is_supported)
def _conv_transpose(build: Builder, node: Node, epilogue: Epilogue) -> View:
    """An epilogue joins the products if it is the same for all pixels, and else follows them."""
    shape = node.outputs[0].tensor.shape
    epilogue = with_bias(build, node, epilogue)
    if _tiles_the_result(build, node):
        return launch_gemm(build, _by_tap(build, node), epilogue, "conv")
    operands = [view.broadcast(shape) for view in epilogue.operands]
    is_uniform = all(s == 0 for view in operands for s in (view.strides[0], *view.strides[2:]))
    if is_uniform and all(axis.kernel >= axis.stride for axis in _window(node)):
        return _spread(build, node, epilogue)
    sums = _spread(build, node, Epilogue(Accumulator(FLOAT32)))
    return build.compute(build.result_like([sums]), epilogue(sums))


def _tiles_the_result(build: Builder, node: Node) -> bool:
    """Whether each output has one tap, and the weights stay in the cache from line to line."""
    w, window = node.operands[1].constant, _window(node)
    return (
        w is not None
        and len(window) > 1
        and node.op_as(ConvTranspose).group == 1
        and all(
            a.kernel == a.stride and a.count == a.size * a.stride and not a.before for a in window
        )
        and w.shape[1] >= build.lanes
        and w.nbytes <= build.target.cache_bytes // 2
    )


def _by_tap(build: Builder, node: Node) -> GemmProblem:
    """For each line of the input and each tap, a matrix product that is stored in its place."""
    x, w = as_image(build, build.view(node.operands[0])), node.operands[1].constant
    assert w is not None
    (batch, channels, *sizes), filters, kernel = x.shape, w.shape[1], w.shape[2:]
    rank, width = len(kernel), choose_conv_nr(build, filters)
    split = (batch, *(dim for pair in zip(sizes, kernel, strict=True) for dim in pair), filters)
    order = [0, *range(1, 2 * rank - 1, 2), *range(2, 2 * rank + 1, 2), 2 * rank - 1, 2 * rank + 1]
    lines = (batch, *sizes[:-1], *[1] * (rank + 2))
    strides = (x.strides[0], *x.strides[2:-1], *[0] * (rank + 2))
    return GemmProblem(
        a=x,
        a_origins=replace(x, shape=lines, strides=strides),
        indirection=matrix_rows(x.strides[-1]),
        k=channels,
        b=pack_constant(build, w, w.shape, [*range(2, w.ndim), 0, 1], rank, width),
        shape=node.outputs[0].tensor.shape,
        order=channels_last(x.rank),
        arrange=lambda view: reshaped(build, view, split).transposed(order),
    )


def _spreading(axis: Any) -> _Spreading:
    stride, (fewest, longer) = axis.stride, divmod(axis.kernel, axis.stride)
    first_block = min(axis.before // stride, max(fewest - 1, 0))
    overhang = max((axis.kernel - axis.after - 1) // stride, 0)
    phases = []
    for first, number, taps in ((0, longer, fewest + 1), (longer, stride - longer, fewest)):
        if number:
            phases.append(_Phases(first, number, stride, taps, (taps - 1 - first_block, overhang)))
    blocks = axis.size + overhang - first_block
    return _Spreading(stride, blocks, axis.before - first_block * stride, phases)


def _spread(build: Builder, node: Node, epilogue: Epilogue) -> View:
    batch, filters, *counts = node.outputs[0].tensor.shape
    axes = [_spreading(axis) for axis in _window(node)]
    choices = list(itertools.product(*(axis.phases for axis in axes)))
    zero = build.constant(np.zeros((), FLOAT32))
    parts = [
        _convolved(build, node, phases, epilogue) if all(each.taps for each in phases) else zero
        for phases in choices
    ]
    y = parts[0]
    if len(parts) > 1:
        spatial = [dim for axis in axes for dim in (axis.blocks, axis.stride)]
        y = build.empty(y.dtype, (batch, *spatial, *y.shape[-2:]))
        for phases, part in zip(choices, parts, strict=True):
            place = y
            for i, each in enumerate(phases):
                place = place.narrowed(2 + 2 * i, each.first, each.number)
            build.compute(place, part)
    y = reshaped(build, y, (batch, *(axis.blocks * axis.stride for axis in axes), filters))
    for i, (axis, count) in enumerate(zip(axes, counts, strict=True)):
        y = y.narrowed(1 + i, axis.cropped, count)
    return y.moved(-1, 1)


def _convolved(build: Builder, node: Node, phases: Sequence[_Phases], epilogue: Epilogue) -> View:
    """As [batch, blocks, phases, blocks, phases, ..., groups, filters of a group]."""
    (x, w), groups, rank = node.operands[:2], node.op_as(ConvTranspose).group, len(phases)
    op = Conv(group=groups, pads=tuple(each.pads[side] for side in (0, 1) for each in phases))
    filters = _filters(build, w, groups, phases)
    conv = Node(op, [x, filters], [Value(type=op.infer(x.tensor, filters.tensor))])
    numbers, own = [each.number for each in phases], w.tensor.shape[1]
    channels = (groups, math.prod(numbers), own)
    y = convolve(build, conv, _for_each_phase(build, epilogue, channels, rank))
    y = reshaped(build, y.moved(1, -1), (y.shape[0], *y.shape[2:], groups, *numbers, own))
    spatial = [axis for i in range(rank) for axis in (1 + i, rank + 2 + i)]
    return y.transposed([0, *spatial, rank + 1, y.rank - 1])


def _filters(build: Builder, w: Value, groups: int, phases: Sequence[_Phases]) -> Value:
    """As [groups × phases × filters of a group, channels of a group, *taps]."""
    channels, own, *kernel = w.tensor.shape
    view = reshaped(build, build.view(w), (groups, channels // groups, own, *kernel))
    for axis, each in enumerate(phases, 3):
        view = view.narrowed(axis, each.first + each.stride * (each.taps - 1), each.number)
    # Each kernel axis now counts phases. The taps of a phase are further axes, walked backwards.
    steps = (-each.stride * step for each, step in zip(phases, view.strides[3:], strict=True))
    taps = tuple(each.taps for each in phases)
    view = replace(view, shape=view.shape + taps, strides=(*view.strides, *steps))
    split = 3 + len(phases)
    view = view.transposed([0, *range(3, split), 2, 1, *range(split, view.rank)])
    shape = (product(view.shape[: split - 1]), channels // groups, *taps)
    if w.constant is None:
        return build.value_of(reshaped(build, view, shape))
    # Whether Winograd's method suits the filters follows from their values, so they are made here.
    stored: Any = np.ascontiguousarray(build.contents[view.buffer])
    layout: Any = view.shape, FLOAT32, stored, view.offset, view.strides
    return Value.of(np.ndarray(*layout).reshape(shape))


def _for_each_phase(
    build: Builder, epilogue: Epilogue, channels: Sequence[Dim], rank: int
) -> Epilogue:
    """The epilogue, with what it has for each filter repeated as [groups, phases, filters]."""
    groups, _, own = channels

    def repeated(view: View) -> View:
        by_filter = view.broadcast((1, groups * own, *[1] * rank))
        by_phase = reshaped(build, by_filter, (groups, 1, own)).broadcast(channels)
        return reshaped(build, by_phase, (product(channels), *[1] * rank))

    return Epilogue(with_views(epilogue.expression, repeated))
