"""Attention, a tile of queries at a time, so that the scores never leave the cache."""

from typing import NamedTuple

from interp.backends.cpu.codegen.kernel import Address, Size, Words, call, helper, kernel, stack
from interp.backends.cpu.kernels.grid import Grid, ceil_div, locate
from interp.backends.cpu.kernels.packing import Panels, pack_panel
from interp.backends.cpu.kernels.product import share
from interp.backends.cpu.target import TILE_ROWS

_RESULT, _QUERIES, _KEYS, _VALUES, _SCALE, _MASK = range(6)


class Half(NamedTuple):
    """One of the two products, and the routine that follows it. Offsets are into scratch memory."""

    panels: Panels
    packed_offset: Size
    sums_offset: Size
    pitch: Size
    tile: Address
    finish: Address
    row_strides: Words
    column_strides: Words


class Attention(NamedTuple):
    grid: Grid
    """The result, queries, keys, values, the scale and perhaps a mask. Rows are queries."""
    row_blocks: Size
    scores: Half
    """Queries times keys, and their softmax."""
    mixing: Half
    """Weights times values, and their copy to the result."""


@kernel
def attention(a: Attention, task: int, scratch: int) -> int:
    grid, at, operands = a.grid, stack(), stack()
    matrix, row_block = divmod(task, a.row_blocks)
    top, bottom = share(grid.rows, a.row_blocks, row_block)
    locate(grid, matrix, top, 0, at)
    _pack(a.scores, at[_KEYS], scratch)
    _pack(a.mixing, at[_VALUES], scratch)
    tiles = ceil_div(bottom - top, TILE_ROWS)
    for tile in range(tiles):
        first, last = share(bottom - top, tiles, tile)
        locate(grid, matrix, top + first, 0, at)
        scores = _multiply(
            a.scores, at[_QUERIES], grid.row_strides[_QUERIES], last - first, scratch
        )
        operands[0], operands[1], operands[2], operands[3] = scores, scores, at[_SCALE], at[_MASK]
        _finish(a.scores, operands, last - first)
        operands[1] = _multiply(a.mixing, scores, a.scores.pitch, last - first, scratch)
        operands[0] = at[_RESULT]
        _finish(a.mixing, operands, last - first)
    return 0


@helper
def _pack(half: Half, source: int, scratch: int) -> None:
    for panel in range(ceil_div(half.panels.columns, half.panels.width)):
        pack_panel(half.panels, panel, scratch + half.packed_offset, source)


@helper
def _multiply(half: Half, first_row: int, row_stride: int, rows: int, scratch: int) -> int:
    """Returns the address of the sums."""
    table, p = stack(), half.panels
    for row in range(rows):
        table[row] = first_row + row * row_stride
    weights, sums = scratch + half.packed_offset, scratch + half.sums_offset
    panel_stride = 4 * p.depth * p.width
    call(
        half.tile,
        table,
        1,
        p.depth,
        rows,
        p.columns,
        weights,
        panel_stride,
        sums,
        half.pitch,
        0,
        0,
        0,
    )
    return sums


@helper
def _finish(half: Half, operands: Words, rows: int) -> None:
    call(half.finish, operands, half.row_strides, half.column_strides, rows, half.panels.columns)
