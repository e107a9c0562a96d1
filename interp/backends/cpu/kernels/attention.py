"""Attention by panels of queries and blocks of keys, so that scores never leave the first cache."""

from typing import NamedTuple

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
from interp.backends.cpu.routines.query_panels import SHRINKAGE, SUMS
from interp.backends.cpu.routines.scores import TAME_BITS

_RESULT, _QUERIES, _KEYS, _VALUES, _STARTS, _ENDS, _TERMS = range(7)


class Heads(NamedTuple):
    """The vectors of the queries, keys or values, and the routine that finds their magnitude."""

    size: Size
    stride: Size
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


@kernel
def attention(a: Attention, task: int, scratch: int) -> int:
    """A block of keys and values stays in the cache while the task's panels pass over it.

    Scratch memory holds a block of scores, and then each panel's queries and state.
    """
    grid, width = a.grid, a.panel_width
    matrix, block = divmod(task, ceil_div(grid.rows, a.task_queries))
    top = block * a.task_queries
    bottom = min(top + a.task_queries, grid.rows)
    first, last = _seen(grid, matrix, top, top + 1)
    may_skip = last - first < grid.columns and _is_tame(a, matrix, top, bottom)
    for key_block in range(ceil_div(grid.columns, a.block_keys)):
        for index in range(ceil_div(bottom - top, width)):
            left, row = key_block * a.block_keys, top + index * width
            count = min(width, bottom - row)
            first, last = _seen(grid, matrix, row, row + count) if may_skip else (0, grid.columns)
            start, end = max(left, first), min(left + a.block_keys, last)
            if start < end:
                panel = scratch + scratch_bytes(
                    row - top, width, a.block_keys, a.keys.size, a.values.size
                )
                _attend(a, matrix, row, count, start, end, first, last, panel, scratch)
    return 0


@helper
def scratch_bytes(queries: int, width: int, block_keys: int, key_size: int, value_size: int) -> int:
    return 4 * (block_keys * width + queries * (key_size + SUMS + value_size))


@helper
def _attend(
    a: Attention,
    matrix: int,
    row: int,
    queries: int,
    start: int,
    end: int,
    first: int,
    last: int,
    panel: int,
    scores: int,
) -> None:
    """Take one panel over the keys from `start` to `end`, of those from `first` to `last`."""
    grid, k, v, at, kind = a.grid, a.keys, a.values, stack(), 0
    locate(grid, matrix, row, start, at)
    while a.widths.lanes << kind < queries:
        kind += 1
    pitch, keys = 4 * a.widths.lanes << kind, end - start
    state = panel + k.size * pitch
    sums, shrinkage = state + SUMS * pitch, (state + SHRINKAGE * pitch) * (start > first)
    if start == first:
        for i in range(k.size * pitch // 4 * (4 * queries < pitch)):
            elements(panel, np.float32)[i] = 0  # Stray subnormal numbers would be slow.
        source = at[_QUERIES], a.queries.stride, grid.row_strides[_QUERIES]
        _sweep(a.pack, (panel, pitch, 4), source, k.size, queries)
    step = grid.column_strides[_KEYS]
    call(a.widths.tiles[kind], at[_KEYS], keys, step, k.size, k.stride, panel, scores, 0)
    terms = 8 * _TERMS
    call(
        a.widths.weighing[kind],
        address(at) + terms, address(grid.column_strides) + terms,
        address(grid.row_strides) + terms, keys, queries, scores, state, shrinkage,
    )  # fmt: skip
    step = grid.column_strides[_VALUES]
    call(a.widths.tiles[kind], at[_VALUES], v.size, v.stride, keys, step, scores, sums, shrinkage)
    if end == last:
        call(a.widths.settling[kind], state, v.size)
        result = at[_RESULT], grid.row_strides[_RESULT], 4
        _sweep(a.unpack, result, (sums, 4, pitch), queries, v.size)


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
        _is_small(a.queries, at[_QUERIES], bottom - top, grid.row_strides[_QUERIES])
        and _is_small(a.keys, at[_KEYS], grid.columns, grid.column_strides[_KEYS])
        and _is_small(a.values, at[_VALUES], grid.columns, grid.column_strides[_VALUES])
    )


@helper
def _is_small(heads: Heads, origin: int, count: int, stride: int) -> bool:
    bits = address(stack())
    _sweep(heads.magnitude, (bits, 0, 0), (origin, stride, heads.stride), count, heads.size)
    return bool(elements(bits, np.int32)[0] < TAME_BITS)


@helper
def _sweep(
    routine: int, y: tuple[int, int, int], x: tuple[int, int, int], rows: int, columns: int
) -> None:
    """Call a block routine on two operands: each an address, a row stride and a column stride."""
    words = stack()
    for i in range(3):
        words[2 * i], words[2 * i + 1] = y[i], x[i]
    call(routine, words, address(words) + 16, address(words) + 32, rows, columns)
