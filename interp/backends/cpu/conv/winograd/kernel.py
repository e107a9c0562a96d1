"""The Winograd kernel: the loops around the transforms and the GEMM microkernel."""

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
from interp.backends.cpu.target import BYTES_PER_PREFETCH, MAX_MR


class TiledAxis(NamedTuple):
    """An axis that is cut into `count` tiles of `m` outputs, which lie `dilation` apart."""

    window: WindowAxis
    dilation: Size
    r: Size
    inputs: Size
    m: Size
    count: Size


class Filters(NamedTuple):
    transformed: Address
    """The weights as [chunk, GEMM, panel, channel, NR]."""
    direct: Address
    """The weights as [filter, tap, channel], for the fallback."""
    gains: Address
    """With `thresholds`, the measures that `accuracy.py` checks a tile against."""
    thresholds: Address


class Workspace(NamedTuple):
    """How tasks split the work, and offsets in their scratch memory.

    That starts with a table for each tile: its indirection buffer, and a word for its norm.
    """

    tile_blocks: Size
    chunk_blocks: Size
    table_pitch: Size
    origins: Size
    """The image, y and x of each tile's first output."""
    prefetches: Size
    """An address to prefetch for each GEMM."""
    inputs: Size
    """The transformed inputs, as [GEMM, tile, channel]."""
    input_pitch: Size
    acc: Size
    """The accumulators, as [GEMM, tile, NC]."""
    acc_pitch: Size
    outputs: Size
    """The outputs of one tile, for the epilogue."""


class WinogradArguments(NamedTuple):
    grid: Grid
    """The epilogue's operands, as [image, y, x, filter]."""
    pixel_strides: Int64s
    """The bytes from one output of a tile to the next, in each operand."""
    image: Address
    image_stride: Size
    padding: Address
    y: TiledAxis
    x: TiledAxis
    tiles: Size
    gemms: Size
    channels: Size
    filters: Filters
    nc: Size
    nr: Size
    mr: Size
    weights_fit_cache: Size
    """Whether the weights stay in L2, which leaves the GEMMs free to prefetch the images."""
    space: Workspace
    input_transform: Address
    check: Address
    gemm: Address
    output_transform: Address
    fallback: Address
    epilogue: Address


@kernel
def winograd(w: WinogradArguments, task: int, scratch: int) -> int:
    """Transform the inputs of a block of tiles, and compute its outputs for a block of chunks."""
    space, origins = w.space, elements(scratch + w.space.origins, np.int64)
    chunk_block, tile_block = divmod(task, space.tile_blocks)
    first, last = partition(w.tiles, space.tile_blocks, tile_block)
    line, column = divmod(first, w.x.count)
    image, row = divmod(line, w.y.count)
    ahead = w.x.m * w.x.dilation * w.x.window.step * w.x.window.stride
    for i in range(last - first):
        y, x = _first_output(w.y, row), _first_output(w.x, column)
        origins[3 * i], origins[3 * i + 1], origins[3 * i + 2] = image, y, x
        table = scratch + space.table_pitch * i
        _fill_indirection(w, image, y, x, elements(table, np.int64))
        inputs = scratch + space.inputs + 4 * w.channels * i
        call(w.input_transform, inputs, space.input_pitch, table, ahead, w.channels)
        rows, pixels = _outputs_inside(w.y, y), _outputs_inside(w.x, x)
        call(w.check, table, rows, pixels, w.channels, w.filters.gains)
        row, column = (row, column + 1) if column + 1 < w.x.count else (row + 1, 0)
        image, row = (image, row) if row < w.y.count else (image + 1, 0)
    begin, end = partition(ceil_div(w.grid.columns, w.nc), space.chunk_blocks, chunk_block)
    prefetches = elements(scratch + space.prefetches, np.int64)
    count = _list_prefetches(w, first, last - first, prefetches) if w.weights_fit_cache else 0
    for chunk in range(begin, end):
        _multiply(w, chunk, last - first, prefetches, count * (chunk == begin), scratch)
        _store_outputs(w, chunk * w.nc, last - first, origins, scratch)
    return 0


@helper
def _first_output(axis: TiledAxis, tile: int) -> int:
    if axis.dilation == 1:
        return tile * axis.m
    return tile + tile // axis.dilation * axis.dilation * (axis.m - 1)


@helper
def _fill_indirection(w: WinogradArguments, image: int, top: int, left: int, table: Int64s) -> None:
    down, across = w.y.window, w.x.window
    for i in range(w.y.inputs):
        y, x = down.start + top * down.step + i * w.y.dilation, across.start + left * across.step
        line = w.image + image * w.image_stride + y * down.stride
        size = across.size if 0 <= y < down.size else 0
        j = i * w.x.inputs
        while j < (i + 1) * w.x.inputs:
            table[j] = line + x * across.stride if 0 <= x < size else w.padding
            j, x = j + 1, x + w.x.dilation


@helper
def _list_prefetches(w: WinogradArguments, first: int, tiles: int, prefetches: Int64s) -> int:
    """List what these tiles' epilogue touches, and the next tiles' inputs. Return the count.

    It is only a guess, which takes the tiles for one row of tiles.
    """
    grid, down, across, addresses = w.grid, w.y.window, w.x.window, stack()
    line, column = divmod(first, w.x.count)
    image, row = divmod(line, w.y.count)
    y, x, pixels = _first_output(w.y, row), column * w.x.m, tiles * w.x.m
    x += (w.x.dilation - 1) * w.x.m // 2
    count = 0
    for j in range(w.y.m):
        locate(grid, image * down.count + y + j * w.y.dilation, x, 0, addresses)
        for i in range(grid.operands):
            if i != 1:  # The accumulators are in scratch memory.
                count = _append(w, prefetches, count, addresses[i], pixels * grid.row_strides[i])
    left = (across.start + across.reach + (x + pixels) * across.step) * across.stride
    for j in range(w.y.inputs):
        start = w.image + image * w.image_stride + left
        start += (down.start + y * down.step + j * w.y.dilation) * down.stride
        count = _append(w, prefetches, count, start, pixels * across.step * across.stride)
    return count


@helper
def _append(w: WinogradArguments, prefetches: Int64s, count: int, start: int, size: int) -> int:
    """Add a range to `prefetches` in pieces: a GEMM prefetches as many bytes as it has weights."""
    done = 0
    while done < size and count < w.gemms:
        prefetches[count], count, done = start + done, count + 1, done + 4 * w.channels * w.nc
    return count


@helper
def _multiply(
    w: WinogradArguments, chunk: int, tiles: int, prefetches: Int64s, count: int, scratch: int
) -> None:
    """Run a chunk's GEMMs. The first `count` prefetch from the list, the others weights."""
    space, table = w.space, stack()
    calls = ceil_div(tiles, w.mr)
    height, taller = divmod(tiles, calls)
    pitch, panel_stride = 4 * w.nc, 4 * w.channels * w.nr
    step = prefetch_step(calls)
    for gemm in range(w.gemms):
        weights = w.filters.transformed + (chunk * w.gemms + gemm) * w.channels * pitch
        inputs = scratch + space.inputs + gemm * space.input_pitch
        acc = scratch + space.acc + gemm * space.acc_pitch
        successor = prefetches[gemm] - weights if gemm < count else w.channels * pitch
        for i in range(calls):
            rows = height + (i < taller)
            for r in range(MAX_MR):
                table[r] = inputs + 4 * w.channels * r
            ahead = successor + i * (panel_stride // BYTES_PER_PREFETCH) * step
            call(
                w.gemm,
                table, 1, w.channels, rows, w.nc, weights, panel_stride,
                acc, pitch, 0, ahead, step,
            )  # fmt: skip
            inputs, acc = inputs + 4 * w.channels * rows, acc + pitch * rows


@helper
def _store_outputs(
    w: WinogradArguments, left: int, tiles: int, origins: Int64s, scratch: int
) -> None:
    grid, space, addresses = w.grid, w.space, stack()
    pitch, columns = 4 * w.nc, min(w.nc, grid.columns - left)
    outputs, thresholds = scratch + space.outputs, w.filters.thresholds + 4 * left
    weights = w.filters.direct + 4 * left * w.y.r * w.x.r * w.channels
    for i in range(tiles):
        image, y, x = origins[3 * i], origins[3 * i + 1], origins[3 * i + 2]
        acc = scratch + space.acc + pitch * i
        call(w.output_transform, outputs, pitch, acc, space.acc_pitch, w.nc)
        rows, pixels = _outputs_inside(w.y, y), _outputs_inside(w.x, x)
        table = scratch + space.table_pitch * i
        call(w.fallback, outputs, table, thresholds, rows, pixels, columns, weights, w.channels)
        for j in range(rows):
            locate(grid, image * w.y.window.count + y + j * w.y.dilation, x, left, addresses)
            addresses[1] = outputs + j * w.x.m * pitch
            call(w.epilogue, addresses, w.pixel_strides, grid.column_strides, pixels, columns)


@helper
def _outputs_inside(axis: TiledAxis, first: int) -> int:
    if first + (axis.m - 1) * axis.dilation < axis.window.count:
        return axis.m
    return ceil_div(axis.window.count - first, axis.dilation)
