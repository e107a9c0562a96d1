"""RoiAlign, on images with their channels last."""

import math
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Int64s,
    Real,
    Size,
    call,
    elements,
    helper,
    kernel,
)
from interp.backends.cpu.codegen.numbers import Num, maximum, where
from interp.backends.cpu.indexing.gather import index_of, status_of
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from interp.ir.graph import Node
from interp.ops.vision.roi import MAX_COORDINATE, RoiAlign
from interp.program.calls import Call, named
from interp.program.copies import dense, dense_copy, dense_indices
from interp.program.view import View, channels_last

_MAX_SAMPLING_RATIO = 1 << 10
_EXTRA_SAMPLES = 32
"""A margin for edges and rounding. Adaptive samples are otherwise over half a pixel apart."""
_OUT_OF_RANGE = -(2**63)
"""The status for a coordinate beyond the limit. Any other is that of a batch index."""
_TAP_BYTES = 16  # An offset in bytes, and a float64 weight.


def _is_supported(node: Node) -> bool:
    x, _, images = (value.tensor.dtype for value in node.operands)
    ratio = node.op_as(RoiAlign).sampling_ratio
    return x == FLOAT32 and images in (INT32, INT64) and ratio <= _MAX_SAMPLING_RATIO


@rule("RoiAlign", accepts=_is_supported)
def _roi_align(build: Builder, node: Node) -> View:
    op, (x, corners, images) = node.op_as(RoiAlign), map(build.view, node.operands)
    x = x if x.is_adjacent(1) else dense_copy(build, x, channels_last(4))
    result = build.empty(FLOAT32, node.outputs[0].tensor.shape, channels_last(4))
    rows, columns = (
        Axis(size, stride, bins, 2 * (op.sampling_ratio or 2 * size + _EXTRA_SAMPLES))
        for size, stride, bins in zip(x.shape[2:], x.strides[2:], result.shape[2:], strict=True)
    )
    arguments = RoiArguments(
        result,
        source=x,
        images=x.shape[0],
        image_stride=x.strides[0],
        channels=x.shape[1],
        rows=rows,
        columns=columns,
        corners=dense(build, corners),
        batch_indices=dense_indices(build, images),
        scale=float(op.spatial_scale),
        limit=float(MAX_COORDINATE),
        is_half_pixel=op.coordinate_transformation_mode == "half_pixel",
        sampling_ratio=op.sampling_ratio,
        averages=op.mode == "avg",
        pool=PoolSamples(op.mode == "avg"),
    )
    tasks, scratch = result.shape[0] * rows.bins, _TAP_BYTES * (rows.max_taps + columns.max_taps)
    errors = (Call.of(_error, x.shape[0]),)
    build.launch(roi_align, arguments, tasks, scratch=scratch, writes=[result], errors=errors)
    return result


@named
def _error(images: int, status: int) -> str:
    if status == _OUT_OF_RANGE:
        return f"a region has a scaled coordinate beyond ±{MAX_COORDINATE}, far from any image"
    return f"the batch index {index_of(status)} is outside [0, {images - 1}]"


class Axis(NamedTuple):
    size: Size
    stride: Size
    bins: Size
    max_taps: Size


class RoiArguments(NamedTuple):
    result: Address
    """The result, as [regions, rows, columns, channels]."""
    source: Address
    images: Size
    image_stride: Size
    channels: Size
    rows: Axis
    columns: Axis
    corners: Floats
    batch_indices: Int64s
    scale: Real
    limit: Real
    is_half_pixel: Size
    sampling_ratio: Size
    averages: Size
    pool: Address


@kernel
def roi_align(a: RoiArguments, task: int, scratch: int) -> int:
    """Pool one row of a region's bins. Positions are rounded to float32 as in the definition."""
    region, row = divmod(task, a.rows.bins)
    for i in range(4):
        if not abs(a.corners[4 * region + i] * np.float32(a.scale)) <= a.limit:
            return _OUT_OF_RANGE
    image = a.batch_indices[region]
    if not 0 <= image < a.images:
        return status_of(max(image, _OUT_OF_RANGE + 1))
    row_taps, column_taps = scratch, scratch + _TAP_BYTES * a.rows.max_taps
    rows, rows_outside = _list_taps(a, a.rows, 4 * region + 1, row, row_taps)
    for column in range(a.columns.bins):
        columns, columns_outside = _list_taps(a, a.columns, 4 * region, column, column_taps)
        result = a.result + 4 * a.channels * (task * a.columns.bins + column)
        call(
            a.pool,
            result, a.source + image * a.image_stride, a.channels,
            row_taps, rows, column_taps, columns, rows_outside or columns_outside,
        )  # fmt: skip
    return 0


@helper
def _list_taps(a: RoiArguments, axis: Axis, corner: int, index: int, taps: int) -> tuple[int, bool]:
    """List the two neighbours of each sample that bin `index` has on the image.

    Return the number of taps, and whether the bin has samples off the image, or none at all.
    """
    offsets, weights = elements(taps, np.int64), elements(taps + 8, np.float64)
    scale, shift = np.float32(a.scale), np.float32(0.5 * a.is_half_pixel)
    start, end = a.corners[corner] * scale - shift, a.corners[corner + 2] * scale - shift
    extent = end - start if a.is_half_pixel else max(end - start, np.float32(1))
    width = extent / np.float32(axis.bins)
    samples = a.sampling_ratio or max(math.ceil(width), 0)
    first, count = start + np.float32(index) * width, 0
    for sample in range(samples):
        position = first + np.float32(sample + 0.5) * width / np.float32(samples)
        if -1 <= position <= axis.size and count < axis.max_taps:
            clamped = min(max(float(position), 0.0), axis.size - 1)
            below = int(clamped)
            for side in range(2):
                weight = 1 - abs(below + side - clamped)
                offsets[2 * count] = min(below + side, axis.size - 1) * axis.stride
                weights[2 * count] = weight / samples if a.averages else weight
                count += 1
    return count, count < 2 * max(samples, 1)


class PoolSamples(Microkernel):
    """The average or the maximum of a bin's taps, and of a 0 if `has_zero`, for all channels."""

    averages: bool

    def emit(
        self,
        code: Code,
        result: Num,
        image: Num,
        channels: Num,
        row_taps: Num,
        rows: Num,
        column_taps: Num,
        columns: Num,
        has_zero: Num,
    ) -> None:
        def tap(taps: Num, index: Num) -> tuple[Num, Num]:
            weight = code.load(taps, FLOAT64, index * 16 + 8).astype(FLOAT32)
            return code.word(taps, index * 2), weight

        zero = code.number(0, FLOAT32)
        identity = zero if self.averages else where(has_zero > 0, zero, -math.inf)
        for span in code.spans(channels, 4 * code.lanes):
            total = Variable(identity.splat(span.lanes))
            for row in code.range(0, rows):
                row_offset, row_weight = tap(row_taps, row)
                part = Variable(zero.splat(span.lanes))
                for column in code.range(0, columns):
                    offset, column_weight = tap(column_taps, column)
                    x = span.load(image + row_offset + offset, FLOAT32)
                    weight = row_weight * column_weight
                    if self.averages:
                        part.value = x.fma(weight, part.value)
                    else:
                        total.value = maximum(total.value, x * weight)
                if self.averages:
                    total.value += part.value
            span.store(total.value, result)
