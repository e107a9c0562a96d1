"""RoiAlign, a row of bins at a time. Positions are rounded to float32 as in the definition."""

import math
from typing import NamedTuple

import numpy as np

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
from interp.backends.cpu.indexing.gather_kernel import status_of

FAR_AWAY = -(2**63)
"""The status for a coordinate beyond the limit. Any other is that of a batch index."""
TAP_BYTES = 16
"""A tap is an offset in bytes and a float64 weight."""


class Extent(NamedTuple):
    """One spatial axis."""

    size: Size
    stride: Size
    bins: Size
    most_taps: Size


class Alignment(NamedTuple):
    result: Address
    """As [regions, rows, columns, channels]."""
    source: Address
    images: Size
    image_stride: Size
    channels: Size
    rows: Extent
    columns: Extent
    corners: Floats
    batch_indices: Int64s
    scale: Real
    limit: Real
    is_half_pixel: Size
    sampling_ratio: Size
    averages: Size
    pool: Address


@kernel
def roi_align(a: Alignment, task: int, scratch: int) -> int:
    region, row = divmod(task, a.rows.bins)
    for i in range(4):
        if not abs(a.corners[4 * region + i] * np.float32(a.scale)) <= a.limit:
            return FAR_AWAY
    image = a.batch_indices[region]
    if not 0 <= image < a.images:
        return status_of(max(image, FAR_AWAY + 1))
    down, across = scratch, scratch + TAP_BYTES * a.rows.most_taps
    rows, rows_stray = _list_taps(a, a.rows, 4 * region + 1, row, down)
    for column in range(a.columns.bins):
        columns, columns_stray = _list_taps(a, a.columns, 4 * region, column, across)
        result = a.result + 4 * a.channels * (task * a.columns.bins + column)
        call(
            a.pool,
            result, a.source + image * a.image_stride, a.channels,
            down, rows, across, columns, rows_stray or columns_stray,
        )  # fmt: skip
    return 0


@helper
def _list_taps(a: Alignment, axis: Extent, corner: int, index: int, taps: int) -> tuple[int, bool]:
    """List the two neighbours of each sample that bin `index` has on the image.

    Returns the number of taps, and whether the bin has samples off the image, or none at all.
    """
    offsets, weights = elements(taps, np.int64), elements(taps + 8, np.float64)
    start, width = _bins(a, axis, corner)
    samples = a.sampling_ratio or max(math.ceil(width), 0)
    first, count = start + np.float32(index) * width, 0
    for sample in range(samples):
        position = first + np.float32(sample + 0.5) * width / np.float32(samples)
        if -1 <= position <= axis.size and count < axis.most_taps:
            within = min(max(float(position), 0.0), axis.size - 1)
            below = int(within)
            for side in range(2):
                share = 1 - abs(below + side - within)
                offsets[2 * count] = min(below + side, axis.size - 1) * axis.stride
                weights[2 * count] = share / samples if a.averages else share
                count += 1
    return count, count < 2 * max(samples, 1)


@helper
def _bins(a: Alignment, axis: Extent, corner: int) -> tuple[np.float32, np.float32]:
    """Where the first bin starts, and the width of each."""
    scale, shift = np.float32(a.scale), np.float32(0.5 * a.is_half_pixel)
    start, end = a.corners[corner] * scale - shift, a.corners[corner + 2] * scale - shift
    extent = end - start if a.is_half_pixel else max(end - start, np.float32(1))
    return start, extent / np.float32(axis.bins)
