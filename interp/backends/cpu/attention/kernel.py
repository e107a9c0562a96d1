"""Attention by panels of queries and blocks of keys, so that scores never leave the first cache."""

import math
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.attention.heads import (
    KEYS,
    OWN,
    QUERIES,
    RESULT,
    STARTS,
    STATISTICS,
    VALUES,
    Heads,
    clear,
    keys_read,
    magnitude,
    pack_ranges,
    shift,
    sweep_pair,
    terms,
)
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Real,
    Size,
    call,
    copy_bytes,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate

_HORIZON = OWN
"""With the next operand, the part of each query's range that its mask does not hide."""
_FIRST, _LAST, _IS_SUSPECT = range(3)
"""The words of a panel's header: its span of keys, and whether a sum was not finite."""
_HEADER_BYTES = 64


class Widths(NamedTuple):
    """The microkernels for panels of 1, 2, 4... vectors."""

    lanes: Size
    tiles: Int64s
    weighing: Int64s
    settling: Int64s


class Attention(NamedTuple):
    grid: Grid
    queries: Heads
    keys: Heads
    values: Heads
    widths: Widths
    numbers: Address
    """Those of a `Scorer`."""
    moderate_product: Real
    """While products stay below this, a key that the mask hides has no weight."""
    overflow_unit: Real
    has_ranges: Size
    has_statistics: Size
    panel_width: Size
    task_queries: Size
    block_keys: Size
    pack: Address
    unpack: Address
    accumulate: Address
    prefetch: Address


class _Panel(NamedTuple):
    """Some queries, and their places in scratch memory."""

    origins: Int64s
    """Of the matrix of each operand."""
    next_origins: Int64s
    top: int
    queries: int
    kind: int
    """The index of its width."""
    pitch: int
    header: int
    ranges: int
    peaks: int
    shrinkage: int
    packed: int
    running: int
    scores: int
    """This and the next two are for one block, and all panels share them."""
    sums: int
    finite_values: int


@kernel
def attention(a: Attention, task: int, scratch: int) -> int:
    """A block of keys and values stays in the cache while the task's panels pass over it."""
    grid, width, at = a.grid, a.panel_width, stack()
    origins = stack(), stack()
    matrix, block = divmod(task, ceil_div(grid.rows, a.task_queries))
    top = block * a.task_queries
    queries = min(a.task_queries, grid.rows - top)
    locate(grid, matrix, 0, 0, origins[0])
    locate(grid, matrix + 1, 0, 0, origins[1])
    shift(grid, origins[0], top, 0, at)
    bounds = _HORIZON if _may_skip_hidden_keys(a, at, queries) else STARTS
    first, last, panels = grid.columns, 0, ceil_div(queries, width)
    for index in range(panels):
        start, end = _prepare(a, _panel(a, origins, top, index, scratch), bounds)
        first, last = min(first, start), max(last, end)
    for key_block in range(first // a.block_keys, ceil_div(last, a.block_keys)):
        for index in range(panels):
            _attend(a, _panel(a, origins, top, index, scratch), key_block, 0.0)
    for index in range(panels):
        panel = _panel(a, origins, top, index, scratch)
        if elements(panel.header, np.int64)[_IS_SUSPECT]:
            _repair(a, panel)
    return 0


@helper
def scratch_bytes(panels: int, width: int, block_keys: int, key_size: int, value_size: int) -> int:
    """Return the size of what all panels share, and of so many panels."""
    shared = width * (block_keys + 1 + value_size) + ceil_div(block_keys * value_size, 16) * 16
    own = width * (4 + key_size + 2 * (1 + value_size))
    return 4 * shared + panels * (_HEADER_BYTES + 4 * own)


@helper
def _panel(
    a: Attention, origins: tuple[Int64s, Int64s], task_top: int, index: int, scratch: int
) -> _Panel:
    width, top, kind = a.panel_width, task_top + index * a.panel_width, 0
    queries = min(width, a.grid.rows - top)
    while a.widths.lanes << kind < queries:
        kind += 1
    pitch, sums = 4 * a.widths.lanes << kind, scratch + 4 * width * a.block_keys
    header = scratch + scratch_bytes(index, width, a.block_keys, a.keys.size, a.values.size)
    ranges = header + _HEADER_BYTES
    peaks, shrinkage, packed = ranges + 2 * pitch, ranges + 3 * pitch, ranges + 4 * pitch
    running, finite_values = packed + a.keys.size * pitch, sums + 4 * width * (1 + a.values.size)
    return _Panel(
        origins[0], origins[1], top, queries, kind, pitch, header, ranges, peaks, shrinkage, packed,
        running, scratch, sums, finite_values,
    )  # fmt: skip


@helper
def _may_skip_hidden_keys(a: Attention, at: Int64s, queries: int) -> bool:
    """Tell whether the mask hides some keys from the first query, and such keys have no effect.

    NaN, infinity and vast numbers have one.
    """
    if keys_read(a.grid, at, _HORIZON, 1) == keys_read(a.grid, at, STARTS, 1):
        return False
    first, last = keys_read(a.grid, at, STARTS, queries)
    keys, values = at[KEYS] + first * a.keys.step, at[VALUES] + first * a.values.step
    term = magnitude(a.queries, at[QUERIES], queries) * magnitude(a.keys, keys, last - first)
    is_moderate = bool(term * a.keys.size < a.moderate_product)
    return is_moderate and magnitude(a.values, values, last - first) < math.inf


@helper
def _prepare(a: Attention, p: _Panel, bounds: int) -> tuple[int, int]:
    """Pack a panel's queries and ranges. Return its span of keys, which is never empty."""
    q, at, header = a.queries, stack(), elements(p.header, np.int64)
    shift(a.grid, p.origins, p.top, 0, at)
    if 4 * p.queries < p.pitch:  # Stray subnormal numbers would be slow.
        clear(p.packed, q.size * p.pitch)
    sweep_pair(a.pack, (p.packed, p.pitch, 4), (at[QUERIES], q.stride, q.step), q.size, p.queries)
    if a.has_ranges:
        pack_ranges(a.grid, at, p.queries, p.ranges, p.pitch)
    first, last = keys_read(a.grid, at, bounds, p.queries)
    header[_FIRST], header[_LAST] = (first, last) if first < last else (0, 1)
    return header[_FIRST], header[_LAST]


@helper
def _attend(a: Attention, p: _Panel, key_block: int, unit: float) -> None:
    """Pass a panel over a block of keys. A `unit` other than 0 is for `_repair`.

    A share of the next head is prefetched bit by bit: a short sequence gives a head too little
    work to wait for it.
    """
    grid, q, k, v, header = a.grid, a.queries, a.keys, a.values, elements(p.header, np.int64)
    left = key_block * a.block_keys
    start, end = max(left, header[_FIRST]), min(left + a.block_keys, header[_LAST])
    if start >= end:
        return
    keys, is_first, is_last = end - start, start == header[_FIRST], end == header[_LAST]
    at, ahead, fetched, tiles = (
        stack(),
        p.next_origins,
        p.queries * is_first,
        a.widths.tiles[p.kind],
    )
    shift(grid, p.origins, p.top, start, at)
    call(a.prefetch, ahead[KEYS] + p.top * k.step, fetched, k.step, 4 * k.size)
    call(tiles, at[KEYS], keys, k.step, k.size, k.stride, p.packed, p.pitch, p.scores, p.pitch)
    call(a.prefetch, ahead[VALUES] + p.top * v.step, fetched, v.step, 4 * v.size)
    call(
        a.widths.weighing[p.kind],
        terms(at), terms(grid.column_strides), terms(grid.row_strides), a.numbers,
        start, keys, p.queries, p.scores, p.sums, p.ranges, p.peaks, p.shrinkage, is_first,
    )  # fmt: skip
    call(a.prefetch, ahead[QUERIES] + p.top * q.step, fetched, q.step, 4 * q.size)
    if unit:
        _sum_what_is_read(a, p, at[VALUES], start, keys, unit)
    else:
        sums = p.sums + p.pitch
        call(tiles, at[VALUES], v.size, v.stride, keys, v.step, p.scores, p.pitch, sums, p.pitch)
    if not (is_first and is_last):
        call(a.accumulate, p.sums, p.running, p.shrinkage, 1 + v.size, p.pitch, is_first, is_last)
    if is_last:
        call(a.widths.settling[p.kind], p.sums, v.size, p.header + 8 * _IS_SUSPECT)
        if not unit:
            _store(a, p, at)


@helper
def _store(a: Attention, p: _Panel, at: Int64s) -> None:
    result = at[RESULT], a.grid.row_strides[RESULT], 4
    sweep_pair(a.unpack, result, (p.sums + p.pitch, 4, p.pitch), p.queries, a.values.size)
    if a.has_statistics:
        copy_bytes(at[STATISTICS], p.peaks, 4 * p.queries)
        copy_bytes(at[STATISTICS] + 4 * a.grid.rows, p.sums, 4 * p.queries)


@helper
def _repair(a: Attention, p: _Panel) -> None:
    """Compute again the results that are not finite, since two causes are the kernel's own.

    A query may have met, with a weight of 0, a value that is not finite and that only others read.
    Or a sum may have overflowed before its division by the total.
    """
    header, at = elements(p.header, np.int64), stack()
    first, unit = header[_FIRST], 1.0 if a.has_ranges else a.overflow_unit
    shift(a.grid, p.origins, p.top, 0, at)
    while header[_IS_SUSPECT] and unit >= a.overflow_unit:
        for key_block in range(first // a.block_keys, ceil_div(header[_LAST], a.block_keys)):
            _attend(a, p, key_block, unit)
        for query in range(p.queries):
            result = elements(at[RESULT] + query * a.grid.row_strides[RESULT], np.float32)
            for i in range(a.values.size):
                if not math.isfinite(result[i]):
                    result[i] = elements(p.sums + (1 + i) * p.pitch, np.float32)[query] * (1 / unit)
        unit *= a.overflow_unit


@helper
def _sum_what_is_read(
    a: Attention, p: _Panel, values: int, start: int, keys: int, unit: float
) -> None:
    """Sum a block's values times `unit`. One that is not finite reaches only those who read it."""
    v, finite, sums = a.values, elements(p.finite_values, np.float32), p.sums + p.pitch
    for key in range(keys):
        for i in range(v.size):
            value = elements(values + key * v.step + i * v.stride, np.float32)[0]
            finite[key * v.size + i] = value * unit if math.isfinite(value) else 0.0
    tiles = a.widths.tiles[p.kind]
    call(tiles, p.finite_values, v.size, 4, keys, 4 * v.size, p.scores, p.pitch, sums, p.pitch)
    starts, ends = elements(p.ranges, np.int32), elements(p.ranges + p.pitch, np.int32)
    for key in range(keys):
        weights = elements(p.scores + key * p.pitch, np.float32)
        for i in range(v.size):
            value = elements(values + key * v.step + i * v.stride, np.float32)[0]
            for query in range(0 if math.isfinite(value) else p.queries):
                if not a.has_ranges or starts[query] <= start + key < ends[query]:
                    elements(sums + i * p.pitch, np.float32)[query] += weights[query] * value
