"""The kernel behind MatMul and Conv."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Size,
    call,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.gemm.indirection import Indirection, fill_indirection, shift_indirection
from interp.backends.cpu.gemm.totals import CHUNKS_PER_CARRY, carry, settle
from interp.backends.cpu.target import BYTES_PER_PREFETCH, TILE_ROWS

MAX_COLUMNS = 256


class Blocking(NamedTuple):
    """A task is a block of rows and columns. It takes its weights in chunks of taps and depth."""

    row_blocks: Size
    columns: Size
    taps: Size
    depth: Size
    batch: Size
    """The epilogue waits for at least this many rows."""
    totals: Size
    """The bytes from the sums to their float64 totals, or 0 if they are never carried."""


class Product(NamedTuple):
    grid: Grid
    """The result, the sums and the epilogue's other operands; then the input and the weights."""
    windows: Indirection
    depth: Size
    panel_width: Size
    tile_height: Size
    blocking: Blocking
    tile: Address
    epilogue: Address


@kernel
def product(p: Product, task: int, scratch: int) -> int:
    """A chunk of weights stays in the second-level cache while the block's tiles pass over it.

    Sums go to scratch memory, where the epilogue finds them while they are in the first level.
    """
    grid, block, addresses = p.grid, p.blocking, stack()
    task, column_block = divmod(task, ceil_div(grid.columns, block.columns))
    matrix, row_block = divmod(task, block.row_blocks)
    top, bottom = share(grid.rows, block.row_blocks, row_block)
    left = column_block * block.columns
    columns, tiles = min(block.columns, grid.columns - left), ceil_div(bottom - top, p.tile_height)
    height, taller = divmod(bottom - top, tiles)
    locate(grid, matrix, 0, left, addresses)
    origin, panels = addresses[grid.operands - 2], addresses[grid.operands - 1]

    table, sums = elements(scratch, np.int64), scratch + table_bytes(block.taps)
    pitch, row_bytes, total = grid.row_strides[1], 4 * p.panel_width, p.windows.taps * p.depth
    panel_stride = total * row_bytes
    is_chunked = block.taps * block.depth < total
    ahead_step = prefetch_step(tiles)
    done, chunk, totals = 0, 0, sums + block.totals
    while done < total:
        tap, k = divmod(done, p.depth)
        taps, depth = min(block.taps, p.windows.taps - tap), min(block.depth, p.depth - k)
        weights, length = panels + done * row_bytes, taps * depth
        is_last = done + length == total
        carries, resume = divmod(chunk, CHUNKS_PER_CARRY) if block.totals else (0, chunk)
        if carries and not resume:
            carry(sums, totals, pitch, bottom - top, columns, carries == 1)
        successor = length * row_bytes
        if is_last:  # The next task has the next columns, or the first ones for further rows.
            wraps = left + columns == grid.columns and bottom < grid.rows
            successor = ceil_div(-left if wraps else columns, p.panel_width) * panel_stride
            successor -= done * row_bytes
        row, finished, regular = top, top, 0
        for tile in range(tiles):
            rows = height + (tile < taller)
            if rows <= regular:
                shift_indirection(p.windows, height + (tile <= taller), taps, table)
                regular -= rows
            else:
                regular = fill_indirection(p.windows, origin + 4 * k, row, rows, tap, taps, table)
            strip = sums + (finished - top) * pitch * is_chunked
            ahead = successor + tile * length * row_bytes // BYTES_PER_PREFETCH * ahead_step
            call(
                p.tile,
                table, taps, depth, rows, columns, weights, panel_stride,
                strip + (row - finished) * pitch, pitch, resume, ahead, ahead_step,
            )  # fmt: skip
            row += rows
            if is_last and (row - finished >= block.batch or row == bottom):
                locate(grid, matrix, finished, left, addresses)
                if carries:
                    settle(strip, totals + 2 * (strip - sums), pitch, row - finished, columns)
                addresses[1], rows, finished = strip, row - finished, row
                call(p.epilogue, addresses, grid.row_strides, grid.column_strides, rows, columns)
        done, chunk = done + length, chunk + 1
    return 0


@helper
def share(total: int, parts: int, index: int) -> tuple[int, int]:
    """The bounds of one of `parts` nearly equal parts."""
    return total * index // parts, total * (index + 1) // parts


@helper
def prefetch_step(tiles: int) -> int:
    """With it, that many tiles share the prefetching of a chunk's successor evenly."""
    return min(ceil_div(BYTES_PER_PREFETCH, tiles), 64)


@helper
def table_bytes(taps: int) -> int:
    return ceil_div(taps * TILE_ROWS, 8) * 64
