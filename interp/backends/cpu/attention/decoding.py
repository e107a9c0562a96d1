"""Attention for a few queries over a long KV cache, after Flash-Decoding (Dao et al., 2023).

A *sequence* is a run of heads that have the same key ranges. Its keys are cut into *splits*, which
threads take on their own, and a second round of tasks merges their partial results. The ranges
alone decide the splits. So no result depends on the threads or on the buffer that holds the cache,
and slots outside the ranges cost nothing.

A *tile* is the query heads of a group, or as many of them as the registers hold. It reads each of
its keys and values once.
"""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.attention import decoding_microkernels as microkernels
from interp.backends.cpu.attention import operands
from interp.backends.cpu.attention.decoding_microkernels import (
    BLOCK_KEYS,
    HEADER_BYTES,
    MAXIMUM,
    SCORE_PITCH,
)
from interp.backends.cpu.attention.operands import ENDS, MASK, SINKS, STARTS, K, Operands, Q, V, Y
from interp.backends.cpu.attention.softmax import INITIAL_MAX
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Real,
    Size,
    call,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate, zero_bytes
from interp.backends.cpu.elementwise.tiling import grid_of, layouts_of
from interp.ir import dims
from interp.ir.dtypes import FLOAT64
from interp.program.calls import derive, named
from interp.program.view import View

_SPLIT_KEYS = 256
"""The most keys of a split, until there are `_MAX_SPLITS`."""
_MAX_SPLITS = 32
_MIN_TASK_WORK = 1 << 14  # Multiplications.
_MIN_MERGE_ROWS = 16
_MAX_TASK_TILES = 32
_TASKS_PER_THREAD = 2


def max_queries(build: Builder, o: Operands) -> int:
    """Return the most queries of a run that decodes: none unless each token is contiguous.

    Panels pay off sooner unless several heads share their keys.
    """
    if not all(x.is_adjacent(-1) for x in (o.q, o.k, o.v)):
        return 0
    is_grouped = o.q.rank > 2 and o.k.shape[-3:-2] in ((), (1,)) and o.q.shape[-3] != 1
    return build.lanes // (2 if is_grouped else 4)


def launch(build: Builder, o: Operands, y: View, limit: int) -> None:
    """Add the step, which has no tasks in runs with more than `limit` queries."""
    views = o.aligned(y, o.mask, o.visible, o.sinks)
    group = _last_shared(views, K, V, STARTS, ENDS)
    group = group if isinstance(group, int) else 1
    head_strides = [view.strides[-3] if group > 1 else 0 for view in views]
    views = [_without_group(view) for view in views] if group > 1 else views
    grid, heads = grid_of(views), _last_shared(views, STARTS, ENDS)
    sequences = dims.product(grid.outer_extents if heads == 1 else grid.outer_extents[:-1])

    tiles = ceil_div(group, microkernels.max_rows(build.processor.level))
    tile_rows = ceil_div(group, tiles)
    heights = tile_rows, group - (tiles - 1) * tile_rows
    key_size, value_size = o.k.shape[-1], o.v.shape[-1]
    words = HEADER_BYTES // 8 + dims.ceil_div(value_size, 16) * 16
    splits = dims.minimum(dims.ceil_div(grid.columns, _SPLIT_KEYS // 2), _MAX_SPLITS)
    rows = grid.matrices * dims.minimum(grid.rows, limit) * group
    partials = build.empty(FLOAT64, (splits, rows, words))
    sizes = sequences, heads, grid.rows, group, tiles, grid.columns, key_size + value_size
    tasks, per_round, shares, merges = derive(_tiling, 4, *sizes, limit, build.target.threads)
    arguments = Decoding(
        grid,
        head_strides,
        heads=heads,
        group=group,
        tiles=tiles,
        tile_rows=tile_rows,
        key_size=key_size,
        value_size=value_size,
        first_merge=per_round,
        shares=shares,
        merges=merges,
        partials=partials,
        split_pitch=partials.strides[0],
        pitch=partials.strides[1],
        scalars=o.scalars,
        initial_max=float(INITIAL_MAX),
        has_sinks=o.options.has_sinks,
        dots=[microkernels.KeyDots(height, o.k.dtype) for height in heights],
        softmax=microkernels.BlockSoftmax(layouts_of(views[MASK:SINKS]), o.options),
        sums=[microkernels.ValueSums(height, o.v.dtype) for height in heights],
        merge=microkernels.PartialMerge(o.options),
    )
    scratch, reads = tile_rows * (SCORE_PITCH + 8 * words), (o.q, o.k, o.v, o.mask, o.visible)
    build.launch(
        decode,
        arguments,
        tasks,
        scratch=scratch,
        round=per_round,
        reads=reads,
        writes=[y, partials],
    )


def _last_shared(views: list[View], *shared: int) -> dims.Dim:
    """Return the length of the last outer axis if these operands are the same along it, or 1."""
    is_shared = views[0].rank > 2 and all(views[index].strides[-3] == 0 for index in shared)
    return views[0].shape[-3] if is_shared else 1


def _without_group(view: View) -> View:
    return view.restrided(view.shape[:-3] + view.shape[-2:], view.strides[:-3] + view.strides[-2:])


@named
def _tiling(
    sequences: int,
    heads: int,
    queries: int,
    group: int,
    tiles: int,
    keys: int,
    sizes: int,
    limit: int,
    threads: int,
) -> tuple[int, int, int, int]:
    """Return the tasks, those of the first round, and a sequence's tasks in each round."""
    if queries > limit:
        return 0, 0, 0, 0
    rows, tiles, splits = heads * queries * group, heads * queries * tiles, _split_count(keys)
    wanted = ceil_div(_TASKS_PER_THREAD * threads, sequences) if threads > 1 else 1
    wanted = min(wanted, splits * tiles, ceil_div(rows * keys * sizes, _MIN_TASK_WORK))
    shares = max(wanted, ceil_div(tiles, _MAX_TASK_TILES))
    merges = min(shares, ceil_div(rows, _MIN_MERGE_ROWS)) if splits > 1 else 0
    return sequences * (shares + merges), sequences * shares, shares, merges


@helper
def _split_count(keys: int) -> int:
    """Return a power of two, which the usual numbers of threads share evenly."""
    splits = 1
    while splits * _SPLIT_KEYS < keys and splits < _MAX_SPLITS:
        splits *= 2
    return splits


class Decoding(NamedTuple):
    """The kernel's arguments. Lists hold a microkernel for whole tiles, and for a group's last."""

    grid: Grid  # Of each group's first head.
    head_strides: Int64s  # From one head of a group to the next.
    heads: Size  # The groups of a sequence.
    group: Size
    tiles: Size  # Of a group.
    tile_rows: Size
    key_size: Size
    value_size: Size
    first_merge: Size
    shares: Size
    merges: Size
    partials: Address
    split_pitch: Size
    pitch: Size
    scalars: Address
    initial_max: Real
    has_sinks: Size
    dots: Int64s
    softmax: Address
    sums: Int64s
    merge: Address


class _Tile(NamedTuple):
    rows: int
    partials: int  # In the first split.
    first: int  # Its key range.
    last: int


@kernel
def decode(a: Decoding, task: int, scratch: int) -> int:
    """Do a share of a sequence's tiles and splits or, in the second round, of its merging."""
    is_merge, at = task >= a.first_merge, stack()
    shares = a.merges if is_merge else a.shares
    sequence, share = divmod(task - a.first_merge * is_merge, shares)
    locate(a.grid, sequence * a.heads, 0, 0, at)
    first, last = operands.keys_read(a.grid, at, STARTS, a.grid.rows)
    splits, tiles = _split_count(last - first), a.heads * a.grid.rows * a.tiles
    base = sequence * tiles
    if is_merge:
        if splits > 1:
            _merge(a, base + tiles * share // shares, base + tiles * (share + 1) // shares, splits)
        return 0
    length = ceil_div(last - first, 16 * splits) * 16
    low, high = splits * tiles * share // shares, splits * tiles * (share + 1) // shares
    while low < high:
        split, top = divmod(low, tiles)
        count, start = min(tiles - top, high - low), first + split * length
        _attend(a, base + top, base + top + count, split, start, min(start + length, last), scratch)
        if splits == 1:
            _merge(a, base + top, base + top + count, 1)
        low += count
    return 0


@helper
def _tile(a: Decoding, index: int, at: Int64s) -> _Tile:
    """Put the addresses of a tile's operands into `at`, and return the rest of it."""
    grid, (query, part) = a.grid, divmod(index, a.tiles)
    matrix, row = divmod(query, grid.rows)
    locate(grid, matrix, row, 0, at)
    head = part * a.tile_rows
    for i in range(grid.operands if head else 0):
        at[i] += head * a.head_strides[i]
    first, last = operands.keys_read(grid, at, STARTS, 1)
    partials = a.partials + (query * a.group + head) * a.pitch
    return _Tile(min(a.tile_rows, a.group - head), partials, first, last)


@helper
def _attend(
    a: Decoding, top: int, bottom: int, split: int, start: int, end: int, scratch: int
) -> None:
    """Compute the partials of some tiles over a split.

    All tiles take a block of keys before any takes the next: a cache that is stored token by token
    has their keys side by side. Each microkernel prefetches what the next one reads.
    """
    strides, at, following = a.grid.column_strides, stack(), stack()
    scores, sums = scratch, scratch + a.tile_rows * SCORE_PITCH
    upcoming = _tile(a, top, following)
    for left in range(start, max(end, start + 1), BLOCK_KEYS):
        for index in range(top, bottom):
            tile, is_last = upcoming, index + 1 == bottom
            first, partials = max(left, tile.first), tile.partials + split * a.split_pitch
            keys = min(left + BLOCK_KEYS, end, tile.last) - first
            for i in range(SINKS):
                at[i] = following[i] + first * strides[i]
            upcoming = _tile(a, top if is_last else index + 1, following)
            next_keys = following[K] + (left + BLOCK_KEYS * is_last) * strides[K]
            if left == start:
                _clear(a, partials, tile.rows)
            if keys <= 0:
                continue
            kind = int(tile.rows < a.tile_rows)
            call(
                a.dots[kind], at[Q], a.head_strides[Q], at[K], strides[K], keys, a.key_size, scores,
                at[V] - at[K]
            )  # fmt: skip
            call(
                a.softmax, operands.masks(at), operands.masks(a.head_strides),
                operands.masks(strides), a.scalars, tile.rows, keys, scores, partials, a.pitch
            )  # fmt: skip
            call(
                a.sums[kind], scores, at[V], strides[V], keys, a.value_size, partials, a.pitch,
                sums, next_keys - at[V]
            )  # fmt: skip


@helper
def _clear(a: Decoding, partials: int, rows: int) -> None:
    zero_bytes(partials, rows * a.pitch)
    for row in range(rows):
        elements(partials + row * a.pitch + MAXIMUM, np.float32)[0] = a.initial_max


@helper
def _merge(a: Decoding, top: int, bottom: int, splits: int) -> None:
    """Store the results of some tiles. A query that reads no key ignores its sink."""
    at = stack()
    for index in range(top, bottom):
        tile = _tile(a, index, at)
        has_sink = a.has_sinks and tile.first < tile.last
        for row in range(tile.rows):
            y, partials = at[Y] + row * a.head_strides[Y], tile.partials + row * a.pitch
            sink = at[SINKS] + row * a.head_strides[SINKS] if has_sink else 0
            call(a.merge, y, a.value_size, partials, splits, a.split_pitch, sink)
