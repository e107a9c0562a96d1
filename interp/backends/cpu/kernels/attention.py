"""Attention by panels of queries and blocks of keys, so that scores never leave the first cache."""

from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Size,
    Words,
    address,
    call,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.kernels.grid import Grid, ceil_div, locate

_RESULT, _QUERIES, _KEYS, _VALUES, _STARTS, _ENDS, _TERMS = range(7)
_TAME = 2.0**32
"""No score of smaller operands comes near the depth at which a mask hides a key."""


class Heads(NamedTuple):
    """The vectors of the queries, keys or values, and the routine that finds their magnitude."""

    size: Size
    stride: Size
    step: Size
    """From one vector to the next."""
    magnitude: Address


class Widths(NamedTuple):
    """The routines for panels of 1, 2, 4... vectors."""

    lanes: Size
    tiles: Words
    weighing: Words
    settling: Words


class Attention(NamedTuple):
    grid: Grid
    """Rows are queries and columns are keys. The operands are the result, queries, keys and values;
    where the keys that each query sees start and end; and the terms of the scores."""
    queries: Heads
    keys: Heads
    values: Heads
    widths: Widths
    panel_width: Size
    task_queries: Size
    block_keys: Size
    pack: Address
    unpack: Address
    prefetch: Address


class _Turn(NamedTuple):
    """One panel's pass over one block of keys."""

    queries: int
    keys: int
    is_first: bool
    is_last: bool


@kernel
def attention(a: Attention, task: int, scratch: int) -> int:
    """A block of keys and values stays in the cache while the task's panels pass over it.

    Scratch memory holds a block of scores, and then each panel's queries, rows and sums.
    """
    grid, width, at, ahead = a.grid, a.panel_width, stack(), stack()
    matrix, block = divmod(task, ceil_div(grid.rows, a.task_queries))
    top = block * a.task_queries
    bottom = min(top + a.task_queries, grid.rows)
    first, last = _seen(grid, matrix, top, top + 1)
    may_skip = last - first < grid.columns and _is_tame(a, matrix, top, bottom)
    for key_block in range(ceil_div(grid.columns, a.block_keys)):
        for index in range(ceil_div(bottom - top, width)):
            left, row = key_block * a.block_keys, top + index * width
            count, sizes = min(width, bottom - row), a.keys.size + a.values.size
            panel = scratch + scratch_bytes(row - top, width, a.block_keys, sizes)
            first, last = _seen(grid, matrix, row, row + count) if may_skip else (0, grid.columns)
            start, end = max(left, first), min(left + a.block_keys, last)
            if start < end:
                locate(grid, matrix, row, start, at)
                locate(grid, matrix + 1, row, row, ahead)
                turn = _Turn(count, end - start, start == first, end == last)
                _attend(a, turn, at, ahead, panel, scratch)
    return 0


@helper
def scratch_bytes(queries: int, width: int, block_keys: int, key_and_value_size: int) -> int:
    return 4 * (block_keys * width + queries * (3 + key_and_value_size))


@helper
def _attend(a: Attention, turn: _Turn, at: Words, ahead: Words, panel: int, scores: int) -> None:
    """`at` has the address of each operand, and `ahead` that of a share of the next head.

    That is prefetched bit by bit: a short sequence gives a head too little work to wait for it.
    """
    queries, keys, is_first, is_last = turn
    fetched = queries * is_first
    grid, q, k, v, kind = a.grid, a.queries, a.keys, a.values, 0
    while a.widths.lanes << kind < queries:
        kind += 1
    pitch, tiles = 4 * a.widths.lanes << kind, a.widths.tiles[kind]
    peaks = panel + q.size * pitch
    totals, shrinkage, sums = peaks + pitch, peaks + 2 * pitch, peaks + 3 * pitch
    resume = 0 if is_first else shrinkage
    if is_first:
        if 4 * queries < pitch:  # Stray subnormal numbers would be slow.
            for i in range(q.size * pitch // 4):
                elements(panel, np.float32)[i] = 0
        _sweep(a.pack, (panel, pitch, 4), (at[_QUERIES], q.stride, q.step), q.size, queries)
    call(a.prefetch, ahead[_KEYS], fetched, k.step, 4 * k.size)
    call(tiles, at[_KEYS], keys, k.step, k.size, k.stride, panel, scores, 0)
    call(a.prefetch, ahead[_VALUES], fetched, v.step, 4 * v.size)
    call(
        a.widths.weighing[kind],
        _terms(at), _terms(grid.column_strides), _terms(grid.row_strides), keys, queries,
        scores, peaks, totals, shrinkage, resume,
    )  # fmt: skip
    call(a.prefetch, ahead[_QUERIES], fetched, q.step, 4 * q.size)
    call(tiles, at[_VALUES], v.size, v.stride, keys, v.step, scores, sums, resume)
    if is_last:
        call(a.widths.settling[kind], totals, sums, v.size)
        result = at[_RESULT], grid.row_strides[_RESULT], 4
        _sweep(a.unpack, result, (sums, 4, pitch), queries, v.size)


@helper
def _terms(words: Words) -> Any:
    return address(words) + 8 * _TERMS


@helper
def _seen(grid: Grid, matrix: int, top: int, bottom: int) -> tuple[int, int]:
    """The range of the keys that any of these queries sees."""
    at, first, last = stack(), grid.columns, 0
    locate(grid, matrix, top, 0, at)
    for row in range(bottom - top if grid.row_strides[_STARTS] else 1):
        offset = row * grid.row_strides[_STARTS]
        first = min(first, elements(at[_STARTS] + offset, np.int32)[0])
        last = max(last, elements(at[_ENDS] + offset, np.int32)[0])
    return first, min(last, grid.columns)


@helper
def _is_tame(a: Attention, matrix: int, top: int, bottom: int) -> bool:
    """Whether hidden keys are without effect, which NaN, infinity and vast numbers are not."""
    grid, at = a.grid, stack()
    locate(grid, matrix, top, 0, at)
    return (
        _is_small(a.queries, at[_QUERIES], bottom - top)
        and _is_small(a.keys, at[_KEYS], grid.columns)
        and _is_small(a.values, at[_VALUES], grid.columns)
    )


@helper
def _is_small(heads: Heads, origin: int, count: int) -> bool:
    bits = address(stack())
    _sweep(heads.magnitude, (bits, 0, 0), (origin, heads.step, heads.stride), count, heads.size)
    return bool(elements(bits, np.float32)[0] < _TAME)


@helper
def _sweep(
    routine: int, y: tuple[int, int, int], x: tuple[int, int, int], rows: int, columns: int
) -> None:
    """Call a block routine on two operands: each an address, a row stride and a column stride."""
    words = stack()
    for i in range(3):
        words[2 * i], words[2 * i + 1] = y[i], x[i]
    call(routine, words, address(words) + 16, address(words) + 32, rows, columns)
