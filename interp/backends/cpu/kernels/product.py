"""The kernel behind MatMul, Conv and the pools."""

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
from interp.backends.cpu.kernels.grid import Grid, ceil_div, locate
from interp.backends.cpu.kernels.windows import Windows, fill_table
from interp.backends.cpu.target import BYTES_PER_PREFETCH, TILE_ROWS

MAX_COLUMNS = 256
PITCH = 4 * (MAX_COLUMNS + 16)
"""The bytes from one row of sums to the next. A power of two would crowd a few cache sets."""


class Blocking(NamedTuple):
    """A task is a block of rows and columns. It takes its weights in chunks of taps and depth."""

    row_blocks: Size
    columns: Size
    taps: Size
    depth: Size


class Product(NamedTuple):
    grid: Grid
    """The result, the sums and the epilogue's other operands; then the input and the weights."""
    windows: Windows
    depth: Size
    panel_width: Size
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
    columns, tiles = min(block.columns, grid.columns - left), ceil_div(bottom - top, TILE_ROWS)
    locate(grid, matrix, 0, left, addresses)
    origin, panels = addresses[grid.operands - 2], addresses[grid.operands - 1]

    table, sums = elements(scratch, np.int64), scratch + table_bytes(block.taps)
    row_bytes, total = 4 * p.panel_width, p.windows.taps * p.depth
    panel_stride = total * row_bytes
    is_chunked = block.taps * block.depth < total
    ahead_step = min(ceil_div(BYTES_PER_PREFETCH, tiles), 64)
    done = 0
    while done < total:
        tap, k = divmod(done, p.depth)
        taps, depth = min(block.taps, p.windows.taps - tap), min(block.depth, p.depth - k)
        weights, length = panels + done * row_bytes, taps * depth
        is_last = done + length == total
        successor = length * row_bytes
        if is_last:
            successor = ceil_div(columns, p.panel_width) * panel_stride - done * row_bytes
        for tile in range(tiles):
            first, last = share(bottom - top, tiles, tile)
            rows, strip = last - first, sums + first * PITCH * is_chunked
            fill_table(p.windows, origin + 4 * k, top + first, rows, tap, taps, table)
            ahead = successor + tile * length * row_bytes // BYTES_PER_PREFETCH * ahead_step
            call(
                p.tile,
                table, taps, depth, rows, columns, weights, panel_stride,
                strip, PITCH, done, ahead, ahead_step,
            )  # fmt: skip
            if is_last:
                locate(grid, matrix, top + first, left, addresses)
                addresses[1] = strip
                call(p.epilogue, addresses, grid.row_strides, grid.column_strides, rows, columns)
        done += length
    return 0


@helper
def share(total: int, parts: int, index: int) -> tuple[int, int]:
    """The bounds of one of `parts` nearly equal parts."""
    return total * index // parts, total * (index + 1) // parts


@helper
def table_bytes(taps: int) -> int:
    return ceil_div(taps * TILE_ROWS, 8) * 64
