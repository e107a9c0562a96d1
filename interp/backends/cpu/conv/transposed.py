"""ConvTranspose as a sub-pixel convolution: Convs, and a pixel shuffle of their channels.

Before cropping, output `q * stride + phase` of an axis is the sum, over `j`, of input `q - j` times
tap `j * stride + phase`. So each phase is a Conv of stride 1, and phases that have equally many
taps are the filters of a single one.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.conv.rules import lower_conv, with_bias
from interp.backends.cpu.conv.windows import (
    as_image,
    fits_kernel,
    has_non_finite_weights,
    window_of,
)
from interp.backends.cpu.gemm.packing import pack_constant
from interp.backends.cpu.gemm.tiling import GemmProblem, choose_conv_nr, launch_gemm, matrix_rows
from interp.ir.dims import Dim, product, symbols_of
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.program.copies import reshaped
from interp.program.expressions import Accumulator, Epilogue, with_views
from interp.program.view import View, channels_last


class _Phases(NamedTuple):
    """Consecutive phases of one axis that have equally many taps, and the pads of their Conv."""

    first: int
    number: int
    stride: int
    taps: int
    """The taps of each phase, which are 0 where the kernel is shorter than the stride."""
    pads: tuple[int, int]


class _SplitAxis(NamedTuple):
    """One axis of the output, as `blocks` values of `q` times `stride` phases."""

    stride: int
    blocks: Dim
    cropped: int
    """The number of leading outputs that are cropped."""
    phases: list[_Phases]


def _is_supported(node: Node) -> bool:
    if not fits_kernel(node) or has_non_finite_weights(node):
        return False  # The Convs multiply weights by padding, which the definition does not have.
    return all(a.dilation == 1 and not symbols_of((a.before, a.after)) for a in window_of(node))


@rule("ConvTranspose", kind="anchor", accepts=_is_supported)
def _conv_transpose(build: Builder, node: Node, epilogue: Epilogue) -> View:
    """Lower a ConvTranspose. The Convs take its epilogue only if that is the same at all pixels."""
    shape, window = node.outputs[0].tensor.shape, window_of(node)
    epilogue = with_bias(build, node, epilogue)
    if problem := _gemm_by_tap(build, node):
        return launch_gemm(build, problem, epilogue, "conv")
    operands = [view.broadcast(shape) for view in epilogue.operands]
    is_uniform = all(s == 0 for view in operands for s in (view.strides[0], *view.strides[2:]))
    if is_uniform and all(build.nominal(axis.kernel) >= axis.stride for axis in window):
        return _subpixel_conv(build, node, epilogue)
    acc = _subpixel_conv(build, node, Epilogue(Accumulator(FLOAT32)))
    return build.compute(build.result_like([acc]), epilogue(acc))


def _gemm_by_tap(build: Builder, node: Node) -> GemmProblem | None:
    """Return a GEMM for each line of the input and each tap, which is stored in its place.

    Each output must have a single tap, and the weights must stay in L2 from line to line.
    """
    w, window = node.operands[1].constant, window_of(node)
    if w is None or len(window) == 1 or node.op_as(ConvTranspose).group > 1:
        return None
    if any(a.kernel != a.stride or a.count != a.size * a.stride or a.before for a in window):
        return None
    if w.shape[1] < build.lanes or w.nbytes > build.target.cache_bytes // 2:
        return None
    x = as_image(build, build.view(node.operands[0]))
    (batch, channels, *sizes), filters, kernel = x.shape, w.shape[1], w.shape[2:]
    rank, nr = len(kernel), choose_conv_nr(build, filters)
    split = (batch, *(dim for pair in zip(sizes, kernel, strict=True) for dim in pair), filters)
    order = [0, *range(1, 2 * rank - 1, 2), *range(2, 2 * rank + 1, 2), 2 * rank - 1, 2 * rank + 1]
    lines = (batch, *sizes[:-1], *[1] * (rank + 2))
    strides = (x.strides[0], *x.strides[2:-1], *[0] * (rank + 2))
    return GemmProblem(
        a=x,
        a_origins=x.restrided(lines, strides),
        indirection=matrix_rows(x.strides[-1]),
        k=channels,
        b=pack_constant(build, w, w.shape, [*range(2, w.ndim), 0, 1], rank, nr),
        shape=node.outputs[0].tensor.shape,
        order=channels_last(x.rank),
        arrange=lambda view: reshaped(build, view, split).transposed(order),
    )


def _split_axis(axis: Any) -> _SplitAxis:
    """Group the phases of an axis. The first `kernel % stride` have one more tap than the rest."""
    stride, (fewest, longer) = axis.stride, divmod(axis.kernel, axis.stride)
    first_block = min(axis.before // stride, max(fewest - 1, 0))
    overhang = max((axis.kernel - axis.after - 1) // stride, 0)
    kinds = (0, longer, fewest + 1), (longer, stride - longer, fewest)
    phases = [_Phases(i, n, stride, r, (r - 1 - first_block, overhang)) for i, n, r in kinds if n]
    blocks = axis.size + overhang - first_block
    return _SplitAxis(stride, blocks, axis.before - first_block * stride, phases)


def _subpixel_conv(build: Builder, node: Node, epilogue: Epilogue) -> View:
    """Run a Conv for each combination of phases, and interleave and crop the results."""
    batch, filters, *counts = node.outputs[0].tensor.shape
    axes = [_split_axis(axis) for axis in window_of(node)]
    choices = list(itertools.product(*(axis.phases for axis in axes)))
    zero = build.constant(np.zeros((), FLOAT32))
    parts = [
        _phase_conv(build, node, phases, epilogue) if all(each.taps for each in phases) else zero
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


def _phase_conv(build: Builder, node: Node, phases: Sequence[_Phases], epilogue: Epilogue) -> View:
    """Run one Conv, as [batch, blocks, phases, blocks, phases, ..., groups, filters of a group]."""
    (x, w), groups, rank = node.operands[:2], node.op_as(ConvTranspose).group, len(phases)
    op = Conv(group=groups, pads=tuple(each.pads[side] for side in (0, 1) for each in phases))
    filters = _phase_filters(build, w, groups, phases)
    conv = Node(op, [x, filters], [Value(type=op.infer(x.tensor, filters.tensor))])
    numbers, per_group = [each.number for each in phases], w.tensor.shape[1]

    def for_each_phase(operand: View) -> View:
        by_filter = operand.broadcast((1, groups * per_group, *[1] * rank))
        by_group = reshaped(build, by_filter, (groups, 1, per_group))
        by_phase = by_group.broadcast((groups, product(numbers), per_group))
        return reshaped(build, by_phase, (by_phase.size, *[1] * rank))

    y = lower_conv(build, conv, Epilogue(with_views(epilogue.expression, for_each_phase)))
    y = reshaped(build, y.moved(1, -1), (y.shape[0], *y.shape[2:], groups, *numbers, per_group))
    spatial = [axis for i in range(rank) for axis in (1 + i, rank + 2 + i)]
    return y.transposed([0, *spatial, rank + 1, y.rank - 1])


def _phase_filters(build: Builder, w: Value, groups: int, phases: Sequence[_Phases]) -> Value:
    """Return a Conv's weights: [groups × phases × filters of a group, its channels, *taps]."""
    channels, per_group, *kernel = w.tensor.shape
    view = reshaped(build, build.view(w), (groups, channels // groups, per_group, *kernel))
    for axis, each in enumerate(phases, 3):
        view = view.narrowed(axis, each.first + each.stride * (each.taps - 1), each.number)
    # Each kernel axis now counts phases. The taps of a phase are further axes, walked backwards.
    steps = (-each.stride * step for each, step in zip(phases, view.strides[3:], strict=True))
    taps = tuple(each.taps for each in phases)
    view = view.restrided(view.shape + taps, (*view.strides, *steps))
    split = 3 + len(phases)
    view = view.transposed([0, *range(3, split), 2, 1, *range(split, view.rank)])
    shape = (product(view.shape[: split - 1]), channels // groups, *taps)
    if w.constant is None:
        return build.value_of(reshaped(build, view, shape))
    # Whether Winograd's method suits the filters follows from their values, so they are made here.
    stored: Any = np.ascontiguousarray(build.contents[view.buffer])
    layout: Any = view.shape, FLOAT32, stored, view.offset, view.strides
    return Value.of(np.ndarray(*layout).reshape(shape))
