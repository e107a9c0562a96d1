"""The backward pass of attention, which computes the scores again, a block at a time.

The scores are cut into tiles, each a band of queries by a band of keys. A tile adds to the
gradients of both its bands. So tiles are taken by wrapped diagonals, within which they share no
band, and no round of tasks spans two diagonals. Sums then have one order on any number of threads.
"""

import math
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.attention.heads import (
    KEYS,
    OWN,
    QUERIES,
    RESULT,
    SINKS,
    STARTS,
    STATISTICS,
    VALUES,
    Heads,
    clear,
    keys_read,
    magnitude,
    pack_ranges,
    sweep_pair,
    terms,
)
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    call,
    copy_bytes,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate

_DY, _DQ, _DK, _DV, _DMASK, _DSINKS = range(OWN, OWN + 6)
GROUP_QUERIES = 64
"""A multiple of every panel's width."""
_BLOCK_KEYS = 48
_PITCH = 4 * GROUP_QUERIES + 64
"""Of matrices with a column for each query of a group. The padding spreads them over cache sets."""


class Packing(NamedTuple):
    """Vectors, and the microkernels that copy them as the rows and as the columns of a matrix."""

    heads: Heads
    as_rows: Address
    as_columns: Address


class Needs(NamedTuple):
    """Which gradients to compute."""

    dq: Size
    dk: Size
    dv: Size
    dmask: Size


class AttentionGradient(NamedTuple):
    grid: Grid
    """Its own operands are the gradients: that of the result, and then those to add to."""
    y: Packing
    dy: Packing
    queries: Packing
    keys: Packing
    values: Heads
    numbers: Address
    has_ranges: Size
    needs: Needs
    sums_mask_gradient: Size
    """Whether the mask's gradient is needed, and has a single row for all queries."""
    query_band: Size
    key_band: Size
    diagonal_tasks: Size
    """The tiles of one diagonal of all matrices, padded to whole rounds."""
    lanes: Size
    kinds: Size
    tiles: Int64s
    """For 1, 2, 4... vectors, of which there are so many `kinds`."""
    adding_tiles: Int64s
    query_state: Address
    score_gradients: Address
    add: Address


class _Scratch(NamedTuple):
    """Addresses in scratch memory. Rows of vectors are padded to whole registers."""

    key_pitch: int
    value_pitch: int
    ranges: int
    state: int
    query_columns: int
    y_columns: int
    dy_columns: int
    weights: int
    grads: int
    query_rows: int
    dy_rows: int
    dq: int
    key_rows: int
    dk: int
    dv: int
    dmask: int
    end: int


class _Band(NamedTuple):
    """A tile's keys, and the matrices that have a row for each, as an address and a pitch."""

    left: int
    right: int
    keys: tuple[int, int]
    dk: tuple[int, int]
    dv: tuple[int, int]


@helper
def scratch_layout(
    start: int, key_size: int, value_size: int, key_band: int, lanes: int
) -> _Scratch:
    """The end of one that starts at 0 is its size."""
    key_pitch, value_pitch = (
        4 * lanes * ceil_div(key_size, lanes),
        4 * lanes * ceil_div(value_size, lanes),
    )
    state, query_columns = start + 2 * _PITCH, start + 6 * _PITCH
    y_columns = query_columns + key_size * _PITCH
    dy_columns = y_columns + value_size * _PITCH
    weights = dy_columns + value_size * _PITCH
    grads = weights + _BLOCK_KEYS * _PITCH
    query_rows = grads + _BLOCK_KEYS * _PITCH
    dy_rows = query_rows + GROUP_QUERIES * key_pitch
    dq = dy_rows + GROUP_QUERIES * value_pitch
    key_rows = dq + GROUP_QUERIES * key_pitch
    dk = key_rows + key_band * key_pitch
    dv = dk + key_band * key_pitch
    dmask = dv + key_band * value_pitch
    return _Scratch(
        key_pitch, value_pitch, start, state, query_columns, y_columns, dy_columns, weights,
        grads, query_rows, dy_rows, dq, key_rows, dk, dv, dmask, dmask + 4 * key_band,
    )  # fmt: skip


@kernel
def attention_gradient(a: AttentionGradient, task: int, scratch: int) -> int:
    grid = a.grid
    down, across = ceil_div(grid.rows, a.query_band), ceil_div(grid.columns, a.key_band)
    diagonal, place = divmod(task, a.diagonal_tasks)
    matrix, index = divmod(place, min(down, across))
    shifted = (index + diagonal) % max(down, across)
    row, column = (index, shifted) if down <= across else (shifted, index)
    if matrix < grid.matrices:
        _tile(a, matrix, row * a.query_band, column * a.key_band, scratch)
    return 0


@helper
def _tile(a: AttentionGradient, matrix: int, top: int, band: int, scratch: int) -> None:
    grid, at, k, v = a.grid, stack(), a.keys.heads, a.values
    bottom = min(top + a.query_band, grid.rows)
    locate(grid, matrix, top, 0, at)
    first, last = keys_read(grid, at, STARTS, bottom - top)
    left, right = max(first, band), min(last, band + a.key_band)
    if left >= right:
        return
    keys = right - left
    s = scratch_layout(scratch, k.size, v.size, keys, a.lanes)
    locate(grid, matrix, top, left, at)
    dk, dv = (at[_DK], grid.column_strides[_DK]), (at[_DV], grid.column_strides[_DV])
    # Copies pay only if several groups use them, or if rows need padding or cleaning.
    is_dense = k.stride == 4 and (s.key_pitch, s.value_pitch) == (4 * k.size, 4 * v.size)
    is_in_place = is_dense and grid.rows <= GROUP_QUERIES and not a.has_ranges
    own = _Band(left, right, (at[KEYS], k.step), dk, dv)
    if not is_in_place:
        packed = s.key_rows, s.key_pitch
        own = _Band(left, right, packed, (s.dk, s.key_pitch), (s.dv, s.value_pitch))
        _pack_rows(a, a.keys, at[KEYS], keys, s.key_rows, s.key_pitch)
        clear(s.dk, s.dmask - s.dk)
    clear(s.dmask, 4 * keys)
    for row in range(top, bottom, GROUP_QUERIES):
        _group(a, s, own, matrix, row, min(GROUP_QUERIES, bottom - row))
    if not is_in_place:
        sweep_pair(a.add, (dk[0], dk[1], 4), (s.dk, s.key_pitch, 4), keys * a.needs.dk, k.size)
        sweep_pair(a.add, (dv[0], dv[1], 4), (s.dv, s.value_pitch, 4), keys * a.needs.dv, v.size)
    sweep_pair(a.add, (at[_DMASK], 0, 4), (s.dmask, 0, 4), a.sums_mask_gradient, keys)


@helper
def _group(
    a: AttentionGradient, s: _Scratch, band: _Band, matrix: int, top: int, queries: int
) -> None:
    """Pass a group of queries over the keys of a tile."""
    grid, at, k, v = a.grid, stack(), a.keys.heads, a.values
    locate(grid, matrix, top, 0, at)
    first, last = keys_read(grid, at, STARTS, queries)
    first, last = max(first, band.left), min(last, band.right)
    if first >= last:
        return
    _prepare(a, s, at, queries)
    for start in range(first, last, _BLOCK_KEYS):
        keys, offset = min(_BLOCK_KEYS, last - start), start - band.left
        locate(grid, matrix, top, start, at)
        weights, grads = (s.weights, _PITCH), (s.grads, _PITCH)
        key_block, value_block = (at[KEYS], k.step, k.stride), (at[VALUES], v.step, v.stride)
        _multiply(
            a, a.tiles, key_block, (s.query_columns, _PITCH), weights, (keys, k.size, queries)
        )
        if a.needs.dq or a.needs.dk or a.needs.dmask:
            _multiply(
                a, a.tiles, value_block, (s.dy_columns, _PITCH), grads, (keys, v.size, queries)
            )
        dmask = s.dmask + 4 * offset if a.sums_mask_gradient else at[_DMASK]
        call(
            a.score_gradients,
            terms(at), terms(grid.column_strides), terms(grid.row_strides), a.numbers,
            start, keys, queries, s.weights, s.grads, s.ranges, s.state, _PITCH,
            dmask, grid.column_strides[_DMASK],
        )  # fmt: skip
        if a.needs.dv:
            dy, dv = (s.dy_rows, s.value_pitch), _from_row(band.dv, offset)
            _multiply(a, a.adding_tiles, (s.weights, _PITCH, 4), dy, dv, (keys, queries, v.size))
        if a.needs.dk:
            q, dk = (s.query_rows, s.key_pitch), _from_row(band.dk, offset)
            _multiply(a, a.adding_tiles, (s.grads, _PITCH, 4), q, dk, (keys, queries, k.size))
        if a.needs.dq:
            rows, dq = _from_row(band.keys, offset), (s.dq, s.key_pitch)
            _multiply(a, a.adding_tiles, (s.grads, 4, _PITCH), rows, dq, (queries, keys, k.size))
    result = at[_DQ], grid.row_strides[_DQ], 4
    sweep_pair(a.add, result, (s.dq, s.key_pitch, 4), queries * a.needs.dq, k.size)


@helper
def _from_row(matrix: tuple[int, int], row: int) -> tuple[int, int]:
    return matrix[0] + row * matrix[1], matrix[1]


@helper
def _prepare(a: AttentionGradient, s: _Scratch, at: Int64s, queries: int) -> None:
    """Pack all that a group reads for each query."""
    if queries % a.lanes:  # Stray subnormal numbers would be slow.
        clear(s.state, s.weights - s.state)
    if a.has_ranges:
        pack_ranges(a.grid, at, queries, s.ranges, _PITCH)
    copy_bytes(s.state, at[STATISTICS], 4 * queries)
    copy_bytes(s.state + _PITCH, at[STATISTICS] + 4 * a.grid.rows, 4 * queries)
    _pack_columns(a.queries, at[QUERIES], queries, s.query_columns)
    _pack_columns(a.y, at[RESULT], queries, s.y_columns)
    _pack_columns(a.dy, at[_DY], queries, s.dy_columns)
    _pack_rows(a, a.queries, at[QUERIES], queries, s.query_rows, s.key_pitch)
    _pack_rows(a, a.dy, at[_DY], queries, s.dy_rows, s.value_pitch)
    clear(s.dq, queries * s.key_pitch)
    call(
        a.query_state,
        s.state, _PITCH, queries, s.y_columns, s.dy_columns, a.values.size, at[SINKS], at[_DSINKS],
    )  # fmt: skip


@helper
def _pack_columns(x: Packing, origin: int, count: int, target: int) -> None:
    source = origin, x.heads.stride, x.heads.step
    sweep_pair(x.as_columns, (target, _PITCH, 4), source, x.heads.size, count)


@helper
def _pack_rows(
    a: AttentionGradient, x: Packing, origin: int, count: int, target: int, pitch: int
) -> None:
    """With ranges, what is not finite becomes 0: a factor of 0 would not keep it from others."""
    if 4 * x.heads.size < pitch:
        clear(target, count * pitch)
    source = origin, x.heads.step, x.heads.stride
    sweep_pair(x.as_rows, (target, pitch, 4), source, count, x.heads.size)
    if a.has_ranges and not magnitude(x.heads, origin, count) < math.inf:
        packed = elements(target, np.float32)
        for i in range(count * pitch // 4):
            if not math.isfinite(packed[i]):
                packed[i] = 0


@helper
def _multiply(
    a: AttentionGradient,
    tiles: Int64s,
    left: tuple[int, int, int],
    right: tuple[int, int],
    result: tuple[int, int],
    sizes: tuple[int, int, int],
) -> None:
    """Multiply two matrices, each an address and its strides. `sizes` are rows, depth, columns."""
    rows, depth, columns = sizes
    column, kind = 0, a.kinds - 1
    while column < columns:
        while column + (a.lanes << kind) >= columns + a.lanes:
            kind -= 1
        call(
            tiles[kind], left[0], rows, left[1], depth, left[2],
            right[0] + 4 * column, right[1], result[0] + 4 * column, result[1],
        )  # fmt: skip
        column += a.lanes << kind
