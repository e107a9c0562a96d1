"""The kernel that multiplies floats by weights that are quantised in blocks."""

from typing import NamedTuple

from interp.backends.cpu.codegen.kernel import Address, Size, call, helper, kernel, stack
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate
from interp.backends.cpu.gemm.kernel import BLOCKS_PER_FLUSH, add_totals, flush_to_totals, partition
from interp.backends.cpu.target import TILE_ROWS

CHUNK = 256
"""The depth that is unpacked at a time."""
DEPTH_PER_CARRY = BLOCKS_PER_FLUSH * CHUNK


class Blocked(NamedTuple):
    grid: Grid
    """The result, the sums and the epilogue's other operands; then the input and the weights."""
    blocks: Size
    length: Size
    """Of a block, along the depth."""
    block_bytes: Size
    panel_width: Size
    float_width: Size
    """Of the panels that `float_tile` reads."""
    row_blocks: Size
    columns: Size
    """Of a task."""
    most_direct_rows: Size
    code_tile: Address
    unpack: Address
    float_tile: Address
    epilogue: Address


@kernel
def blocked(p: Blocked, task: int, scratch: int) -> int:
    """A few rows meet the codes in registers. More share the unpacking, through the cache."""
    grid, addresses = p.grid, stack()
    column_block, row_block = divmod(task, p.row_blocks)
    top, bottom = partition(grid.rows, p.row_blocks, row_block)
    left, rows = column_block * p.columns, bottom - top
    columns = min(p.columns, grid.columns - left)
    locate(grid, 0, top, left, addresses)
    x, weights = addresses[grid.operands - 2], addresses[grid.operands - 1]
    stride, pitch = grid.row_strides[grid.operands - 2], grid.row_strides[1]
    sums = scratch + 4 * CHUNK * p.columns
    totals, most, done = sums + rows * pitch, DEPTH_PER_CARRY // p.length, 0
    while done < p.blocks:
        if done:
            flush_to_totals(sums, totals, pitch, rows, columns, done == most)
        blocks = min(most, p.blocks - done)
        if grid.rows <= p.most_direct_rows:
            for index in range(ceil_div(columns, p.panel_width)):
                panel, strip = weights + index * p.blocks * p.block_bytes, 4 * index * p.panel_width
                call(p.code_tile, panel, blocks, p.length, x, stride, rows, sums + strip, pitch)
        else:
            _multiply_unpacked(p, weights, blocks, x, rows, columns, scratch, sums)
        weights, x, done = weights + most * p.block_bytes, x + 4 * DEPTH_PER_CARRY, done + most
    if p.blocks > most:
        add_totals(sums, totals, pitch, rows, columns)
    addresses[1] = sums
    call(p.epilogue, addresses, grid.row_strides, grid.column_strides, rows, columns)
    return 0


@helper
def _multiply_unpacked(
    p: Blocked, weights: int, count: int, x: int, rows: int, columns: int, floats: int, sums: int
) -> None:
    table, pitch, tiles = stack(), p.grid.row_strides[1], ceil_div(rows, TILE_ROWS)
    stride, done = p.grid.row_strides[p.grid.operands - 2], 0
    while done < count:
        blocks = min(CHUNK // p.length, count - done)
        depth = blocks * p.length
        for index in range(ceil_div(columns, p.panel_width)):
            panel = weights + (index * p.blocks + done) * p.block_bytes
            call(p.unpack, panel, blocks, p.length, floats + 4 * depth * index * p.panel_width)
        for tile in range(tiles):
            first, last = partition(rows, tiles, tile)
            for row in range(first, last):
                table[row - first] = x + row * stride + 4 * done * p.length
            call(
                p.float_tile,
                table, 1, depth, last - first, columns, floats, 4 * depth * p.float_width,
                sums + first * pitch, pitch, done, 0, 0,
            )  # fmt: skip
        done += blocks
