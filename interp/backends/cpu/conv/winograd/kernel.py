"""A convolution as one product for each point of Winograd's transforms.

The image is cut into patches of outputs. With dilation, a patch's pixels lie that far apart.
"""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.gemm.kernel import WindowAxis, partition, prefetch_step
from interp.backends.cpu.target import BYTES_PER_PREFETCH, TILE_ROWS


class Patches(NamedTuple):
    """How one axis is cut up."""

    travel: WindowAxis
    dilation: Size
    taps: Size
    inputs: Size
    outputs: Size
    count: Size


class Workspace(NamedTuple):
    """How tasks split the work, and where things lie in their scratch memory.

    It starts with a record for each patch, which `microkernels/screening.py` describes.
    """

    patch_blocks: Size
    chunk_blocks: Size
    record_pitch: Size
    corners: Size
    """The image, y and x of each patch's first output."""
    wanted: Size
    """Addresses to prefetch, one for each point."""
    inputs: Size
    """Transformed, as [point, patch, channel]."""
    input_pitch: Size
    sums: Size
    """As [point, patch, filter of a chunk]."""
    sum_pitch: Size
    outputs: Size
    """Those of one patch, for the epilogue."""


class Winograd(NamedTuple):
    grid: Grid
    """The epilogue's operands, as [image, y, x, filter]."""
    pixel_strides: Int64s
    """For each operand, from one output of a patch to the next."""
    image: Address
    image_stride: Size
    padding: Address
    y: Patches
    x: Patches
    patches: Size
    points: Size
    channels: Size
    weights: Address
    """As [chunk, point, panel, channel, filter of a panel]."""
    direct_weights: Address
    """As [filter, tap, channel]."""
    gains: Address
    floors: Address
    chunk_width: Size
    panel_width: Size
    tile_height: Size
    weights_are_near: Size
    """Whether they stay in the cache, which leaves the tiles free to prefetch the images."""
    space: Workspace
    to_points: Address
    screen: Address
    tile: Address
    to_outputs: Address
    mend: Address
    epilogue: Address


@kernel
def winograd(w: Winograd, task: int, scratch: int) -> int:
    space, corners = w.space, elements(scratch + w.space.corners, np.int64)
    chunk_block, patch_block = divmod(task, space.patch_blocks)
    first, last = partition(w.patches, space.patch_blocks, patch_block)
    line, column = divmod(first, w.x.count)
    image, row = divmod(line, w.y.count)
    ahead = w.x.outputs * w.x.dilation * w.x.travel.step * w.x.travel.stride
    for i in range(last - first):
        y, x = _first_output(w.y, row), _first_output(w.x, column)
        corners[3 * i], corners[3 * i + 1], corners[3 * i + 2] = image, y, x
        record = scratch + space.record_pitch * i
        _fill_table(w, image, y, x, elements(record, np.int64))
        inputs = scratch + space.inputs + 4 * w.channels * i
        call(w.to_points, inputs, space.input_pitch, record, ahead, w.channels)
        call(
            w.screen, record, _outputs_inside(w.y, y), _outputs_inside(w.x, x), w.channels, w.gains
        )
        row, column = (row, column + 1) if column + 1 < w.x.count else (row + 1, 0)
        image, row = (image, row) if row < w.y.count else (image + 1, 0)
    begin, end = partition(ceil_div(w.grid.columns, w.chunk_width), space.chunk_blocks, chunk_block)
    wanted = elements(scratch + space.wanted, np.int64)
    count = _foresee(w, first, last - first, wanted) if w.weights_are_near else 0
    for chunk in range(begin, end):
        _multiply(w, chunk, last - first, wanted, count * (chunk == begin), scratch)
        _finish(w, chunk * w.chunk_width, last - first, corners, scratch)
    return 0


@helper
def _first_output(axis: Patches, patch: int) -> int:
    if axis.dilation == 1:
        return patch * axis.outputs
    return patch + patch // axis.dilation * axis.dilation * (axis.outputs - 1)


@helper
def _fill_table(w: Winograd, image: int, top: int, left: int, table: Int64s) -> None:
    down, across = w.y.travel, w.x.travel
    for i in range(w.y.inputs):
        y, x = down.start + top * down.step + i * w.y.dilation, across.start + left * across.step
        line = w.image + image * w.image_stride + y * down.stride
        size = across.size if 0 <= y < down.size else 0
        j = i * w.x.inputs
        while j < (i + 1) * w.x.inputs:
            table[j] = line + x * across.stride if 0 <= x < size else w.padding
            j, x = j + 1, x + w.x.dilation


@helper
def _foresee(w: Winograd, first: int, patches: int, wanted: Int64s) -> int:
    """List the lines that these patches' epilogue touches, and the next ones' inputs.

    It is only a guess: it takes them for one row of patches. Returns the length of the list.
    """
    grid, down, across, addresses = w.grid, w.y.travel, w.x.travel, stack()
    line, column = divmod(first, w.x.count)
    image, row = divmod(line, w.y.count)
    y, x, pixels = _first_output(w.y, row), column * w.x.outputs, patches * w.x.outputs
    x += (w.x.dilation - 1) * w.x.outputs // 2
    count = 0
    for j in range(w.y.outputs):
        locate(grid, image * down.count + y + j * w.y.dilation, x, 0, addresses)
        for i in range(grid.operands):
            if i != 1:
                count = _want(w, wanted, count, addresses[i], pixels * grid.row_strides[i])
    left = (across.start + across.reach + (x + pixels) * across.step) * across.stride
    for j in range(w.y.inputs):
        start = w.image + image * w.image_stride + left
        start += (down.start + y * down.step + j * w.y.dilation) * down.stride
        count = _want(w, wanted, count, start, pixels * across.step * across.stride)
    return count


@helper
def _want(w: Winograd, wanted: Int64s, count: int, start: int, size: int) -> int:
    """A point's tiles prefetch as many bytes as it has weights."""
    done = 0
    while done < size and count < w.points:
        wanted[count], count, done = start + done, count + 1, done + 4 * w.channels * w.chunk_width
    return count


@helper
def _multiply(
    w: Winograd, chunk: int, patches: int, wanted: Int64s, count: int, scratch: int
) -> None:
    """The first points prefetch the `count` addresses that are `wanted`, the others weights."""
    space, table = w.space, stack()
    tiles = ceil_div(patches, w.tile_height)
    height, taller = divmod(patches, tiles)
    pitch, panel_stride = 4 * w.chunk_width, 4 * w.channels * w.panel_width
    step = prefetch_step(tiles)
    for point in range(w.points):
        weights = w.weights + (chunk * w.points + point) * w.channels * pitch
        inputs = scratch + space.inputs + point * space.input_pitch
        sums = scratch + space.sums + point * space.sum_pitch
        successor = wanted[point] - weights if point < count else w.channels * pitch
        for tile in range(tiles):
            rows = height + (tile < taller)
            for r in range(TILE_ROWS):
                table[r] = inputs + 4 * w.channels * r
            ahead = successor + tile * (panel_stride // BYTES_PER_PREFETCH) * step
            call(
                w.tile,
                table, 1, w.channels, rows, w.chunk_width, weights, panel_stride,
                sums, pitch, 0, ahead, step,
            )  # fmt: skip
            inputs, sums = inputs + 4 * w.channels * rows, sums + pitch * rows


@helper
def _finish(w: Winograd, left: int, patches: int, corners: Int64s, scratch: int) -> None:
    grid, space, addresses = w.grid, w.space, stack()
    pitch, columns = 4 * w.chunk_width, min(w.chunk_width, grid.columns - left)
    outputs, floors = scratch + space.outputs, w.floors + 4 * left
    weights = w.direct_weights + 4 * left * w.y.taps * w.x.taps * w.channels
    for i in range(patches):
        image, y, x = corners[3 * i], corners[3 * i + 1], corners[3 * i + 2]
        sums = scratch + space.sums + pitch * i
        call(w.to_outputs, outputs, pitch, sums, space.sum_pitch, w.chunk_width)
        rows, pixels = _outputs_inside(w.y, y), _outputs_inside(w.x, x)
        record = scratch + space.record_pitch * i
        call(w.mend, outputs, record, floors, rows, pixels, columns, weights, w.channels)
        for j in range(rows):
            locate(grid, image * w.y.travel.count + y + j * w.y.dilation, x, left, addresses)
            addresses[1] = outputs + j * w.x.outputs * pitch
            call(w.epilogue, addresses, w.pixel_strides, grid.column_strides, pixels, columns)


@helper
def _outputs_inside(axis: Patches, first: int) -> int:
    if first + (axis.outputs - 1) * axis.dilation < axis.travel.count:
        return axis.outputs
    return ceil_div(axis.travel.count - first, axis.dilation)
