"""The forward pass of attention: its rule, its tiling and its kernel."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.attention import decoding, microkernels, operands
from interp.backends.cpu.attention.operands import STARTS, STATS, Head, K, Operands, Q, V, Y
from interp.backends.cpu.attention.softmax import OVERFLOW_SCALE, MaskBounds
from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Real,
    Size,
    address,
    call,
    copy_bytes,
    elements,
    helper,
    kernel,
    stack,
)
from interp.backends.cpu.elementwise.kernel import Grid, ceil_div, locate, zero_bytes
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise, layouts_of
from interp.backends.cpu.elementwise.transpose import Transposition
from interp.ir.dims import at_least
from interp.ir.dtypes import FLOAT32, INT64
from interp.ir.graph import Node
from interp.ops.nn.attention_gradient import DotProductAttentionGradient
from interp.ops.nn.dot_product import DotProductAttention
from interp.program.calls import derive, named
from interp.program.view import View

_SCORE_BYTES = 16 << 10
"""The size of a block of scores, which leaves half of the L1 cache to its operands."""
_MAX_BLOCK_KEYS = 128
_MAX_TASK_QUERIES = 256
_TASKS_PER_THREAD = 6
_MASK_BOUNDS = operands.EXTRA
"""The first of two operands that give each key range without its masked-out ends."""
_FIRST, _LAST, _NEEDS_REPAIR = range(3)
"""The int64 fields of a panel's header: its span of keys, and whether a result is not finite."""
_HEADER_BYTES = 64


@rule("interp::DotProductAttention", accepts=operands.are_float32)
def _attention(build: Builder, node: Node) -> View:
    shape = node.outputs[0].tensor.shape
    o = operands.gather(build, node.op_as(DotProductAttention), shape[:-2], node.inputs)
    if DotProductAttentionGradient in build.operators:
        return build.once(launch_with_stats, o)[0]
    k, v = (operands.before_upcast(build, value) for value in node.operands[1:3])
    o = o._replace(k=k, v=v)
    y, queries = operands.empty_like(build, o.q, shape), o.q.shape[-2]
    max_decoded = decoding.max_queries(build, o)
    if max_decoded and not at_least(queries, max_decoded + 1):
        decoding.launch(build, o, y, max_decoded)
    if not at_least(max_decoded, queries):
        _launch(build, o, y, None, max_decoded)
    return y


def launch_with_stats(build: Builder, o: Operands) -> tuple[View, View]:
    """Add a forward pass for training, and return its result and its softmax statistics."""
    *outer, queries, _ = o.q.shape
    y = operands.empty_like(build, o.q, (*outer, queries, o.v.shape[-1]))
    _launch(build, o, y, stats := build.empty(FLOAT32, (*outer, 2, queries)), 0)
    return y, stats


def _launch(build: Builder, o: Operands, y: View, stats: View | None, max_decoded: int) -> None:
    """Add the step for panels, which has no tasks in runs with `max_decoded` queries or fewer."""
    bounds = build.once(_mask_bounds, *map(operands.distinct, (o.mask, o.starts, o.ends)))
    grid, counts = (
        o.panel_grid(build, y, stats, *bounds),
        operands.vector_counts(build.processor.level),
    )
    layouts, width = operands.mask_layouts(grid), counts[-1] * build.lanes
    sizes = grid.matrices, grid.rows, grid.columns, o.k.shape[-1], o.v.shape[-1]
    tiling = derive(_tiling, 5, *sizes, width, max_decoded, build.target.threads)
    tasks, scratch, task_queries, block_keys, per_round = tiling
    arguments = Attention(
        grid,
        q=Head.of(o.q),
        k=Head.of(o.k),
        v=Head.of(o.v),
        lanes=build.lanes,
        gemm=[microkernels.StridedGemm(count) for count in counts],
        softmax=[microkernels.OnlineSoftmax(count, layouts, o.options) for count in counts],
        normalise=[microkernels.SoftmaxDivision(count, o.options) for count in counts],
        scalars=o.scalars,
        safe_qk=o.safe_qk,
        overflow_scale=OVERFLOW_SCALE,
        has_ranges=o.options.has_ranges,
        has_stats=stats is not None,
        panel_width=width,
        task_queries=task_queries,
        block_keys=block_keys,
        pack=operands.packer(o.q.moved(-2, -1)),
        unpack=Transposition(),
        accumulate=microkernels.RescaledSum(),
        prefetch=microkernels.RowPrefetch(),
    )
    writes = [y, stats] if stats else [y]
    build.launch(
        attention, arguments, tasks, scratch=scratch, round=per_round, reads=o[:3], writes=writes
    )


@named
@lru_cache(maxsize=256)
def _tiling(
    matrices: int,
    queries: int,
    keys: int,
    key_size: int,
    value_size: int,
    width: int,
    max_decoded: int,
    threads: int,
) -> tuple[int, int, int, int, int]:
    """Return the tasks, the scratch bytes, a task's queries, a block's keys and a round's tasks."""
    query_work = keys * (key_size + value_size)
    max_queries = min(_MAX_TASK_QUERIES, operands.round_size(query_work, 1))
    wanted = ceil_div(_TASKS_PER_THREAD * threads, matrices) if threads > 1 else 1
    panels = ceil_div(queries, max(wanted, ceil_div(queries, max_queries)) * width)
    max_keys = min(_SCORE_BYTES // (4 * width), _MAX_BLOCK_KEYS)
    block_keys = ceil_div(keys, ceil_div(keys, max_keys))
    tasks = matrices * ceil_div(queries, panels * width) * (queries > max_decoded)
    scratch = _scratch_bytes(panels, width, block_keys, key_size, value_size)
    per_round = operands.round_size(panels * width * query_work, threads)
    return tasks, scratch, panels * width, block_keys, per_round


def _mask_bounds(build: Builder, mask: View, starts: View, ends: View) -> tuple[View, View]:
    if mask.shape[-1] == 1:
        return starts, ends
    rank = max(view.rank for view in (mask, starts, ends))
    aligned = ((1,) * (rank - view.rank) + view.shape for view in (mask, starts, ends))
    shape = [next((dim for dim in dims if dim != 1), 1) for dims in zip(*aligned, strict=True)]
    both = build.empty(INT64, (*shape[:-1], 2))
    bounds = both.narrowed(-1, 0, 1), both.narrowed(-1, 1, 1)
    views = as_matrices([x.broadcast(shape) for x in (*bounds, mask, starts, ends)], keep=1)
    microkernel = MaskBounds(layouts_of(views))
    launch_blockwise(build, microkernel, views, cost=2, whole_rows=True, writes=views[:2])
    return bounds


class Attention(NamedTuple):
    """The kernel's arguments. Lists hold a microkernel for panels of 1, 2, 4... vectors."""

    grid: Grid
    q: Head
    k: Head
    v: Head
    lanes: Size
    gemm: Int64s
    softmax: Int64s
    normalise: Int64s
    scalars: Address
    safe_qk: Real
    overflow_scale: Real
    has_ranges: Size
    has_stats: Size
    panel_width: Size
    task_queries: Size
    block_keys: Size
    pack: Address
    unpack: Address
    accumulate: Address
    prefetch: Address


class _Panel(NamedTuple):
    """A block of queries, and its addresses in scratch memory. All panels share the last four."""

    origins: Int64s  # The address of each operand's matrix.
    next_origins: Int64s
    top: int
    queries: int
    width_index: int
    pitch: int
    header: int
    ranges: int
    maxima: int
    rescale: int
    packed: int
    running: int
    scores: int
    acc: int
    finite_values: int
    upcast: int


@kernel
def attention(a: Attention, task: int, scratch: int) -> int:
    """Compute some panels of one head. A block of keys stays in cache while they pass over it."""
    grid, width, at = a.grid, a.panel_width, stack()
    origins = stack(), stack()
    matrix, block = divmod(task, ceil_div(grid.rows, a.task_queries))
    top = block * a.task_queries
    queries = min(a.task_queries, grid.rows - top)
    locate(grid, matrix, 0, 0, origins[0])
    locate(grid, matrix + 1, 0, 0, origins[1])
    _offset(grid, origins[0], top, 0, at)
    bounds = _MASK_BOUNDS if _may_skip_masked_keys(a, at, queries) else STARTS
    first, last, panels = grid.columns, 0, ceil_div(queries, width)
    for index in range(panels):
        start, end = _pack(a, _panel(a, origins, top, index, scratch), bounds)
        first, last = min(first, start), max(last, end)
    for key_block in range(first // a.block_keys, ceil_div(last, a.block_keys)):
        for index in range(panels):
            _attend(a, _panel(a, origins, top, index, scratch), key_block, index == 0, 0.0)
    for index in range(panels):
        panel = _panel(a, origins, top, index, scratch)
        if elements(panel.header, np.int64)[_NEEDS_REPAIR]:
            _repair(a, panel)
    return 0


@helper
def _offset(grid: Grid, origins: Int64s, row: int, column: int, addresses: Int64s) -> None:
    """Do `locate` from a matrix's addresses, without its divisions."""
    for i in range(grid.operands):
        addresses[i] = origins[i] + row * grid.row_strides[i] + column * grid.column_strides[i]


@helper
def _scratch_bytes(panels: int, width: int, block_keys: int, key_size: int, value_size: int) -> int:
    tokens = ceil_div(block_keys * max(key_size, value_size), 16) * 16
    shared = width * (block_keys + 1 + value_size) + 2 * tokens
    own = width * (4 + key_size + 2 * (1 + value_size))
    return 4 * shared + panels * (_HEADER_BYTES + 4 * own)


@helper
def _panel(
    a: Attention, origins: tuple[Int64s, Int64s], task_top: int, index: int, scratch: int
) -> _Panel:
    width, top, width_index = a.panel_width, task_top + index * a.panel_width, 0
    queries = min(width, a.grid.rows - top)
    while a.lanes << width_index < queries:
        width_index += 1
    pitch, acc = 4 * a.lanes << width_index, scratch + 4 * width * a.block_keys
    header = scratch + _scratch_bytes(index, width, a.block_keys, a.k.size, a.v.size)
    ranges = header + _HEADER_BYTES
    maxima, rescale, packed = ranges + 2 * pitch, ranges + 3 * pitch, ranges + 4 * pitch
    running, finite_values = packed + a.k.size * pitch, acc + 4 * width * (1 + a.v.size)
    upcast = finite_values + 64 * ceil_div(a.block_keys * a.v.size, 16)
    return _Panel(
        origins[0], origins[1], top, queries, width_index, pitch, header, ranges, maxima, rescale,
        packed, running, scratch, acc, finite_values, upcast,
    )  # fmt: skip


@helper
def _may_skip_masked_keys(a: Attention, at: Int64s, queries: int) -> bool:
    """Tell whether the first query has masked-out keys, and no NaN or huge number revives any."""
    if operands.keys_read(a.grid, at, _MASK_BOUNDS, 1) == operands.keys_read(a.grid, at, STARTS, 1):
        return False
    first, last = operands.keys_read(a.grid, at, STARTS, queries)
    keys, values = at[K] + first * a.k.pitch, at[V] + first * a.v.pitch
    term = operands.abs_max(a.q, at[Q], queries) * operands.abs_max(a.k, keys, last - first)
    is_safe = bool(term * a.k.size < a.safe_qk)
    return is_safe and operands.abs_max(a.v, values, last - first) < math.inf


@helper
def _pack(a: Attention, p: _Panel, bounds: int) -> tuple[int, int]:
    """Pack a panel's queries and key ranges. Return its span of keys, which is never empty."""
    q, at, header = a.q, stack(), elements(p.header, np.int64)
    _offset(a.grid, p.origins, p.top, 0, at)
    if 4 * p.queries < p.pitch:  # Subnormal numbers in unused lanes would be slow.
        zero_bytes(p.packed, q.size * p.pitch)
    operands.call_2d(a.pack, (p.packed, p.pitch, 4), (at[Q], q.stride, q.pitch), q.size, p.queries)
    if a.has_ranges:
        operands.pack_ranges(a.grid, at, p.queries, p.ranges, p.pitch)
    first, last = operands.keys_read(a.grid, at, bounds, p.queries)
    header[_FIRST], header[_LAST] = (first, last) if first < last else (0, 1)
    return header[_FIRST], header[_LAST]


@helper
def _attend(a: Attention, p: _Panel, key_block: int, leads: bool, repair_scale: float) -> None:
    """Pass a panel over a block of keys. `repair_scale` is 0 unless `_repair` calls.

    The panel that `leads` the task prefetches what the following GEMM reads. The next head is
    prefetched bit by bit: a short sequence has too little work to wait for it.
    """
    grid, q, k, v, header = a.grid, a.q, a.k, a.v, elements(p.header, np.int64)
    left = key_block * a.block_keys
    start, end = max(left, header[_FIRST]), min(left + a.block_keys, header[_LAST])
    if start >= end:
        return
    keys, is_first, is_last = end - start, start == header[_FIRST], end == header[_LAST]
    at, ahead, fetched, gemm = stack(), p.next_origins, p.queries * is_first, a.gemm[p.width_index]
    words = stack()
    _offset(grid, p.origins, p.top, start, at)
    call(a.prefetch, ahead[K] + p.top * k.pitch, fetched, k.pitch, k.itemsize * k.size)
    origin, pitch, stride = operands.in_float32(k, at[K], keys, p.upcast)
    later = _to_prefetch(v, at[V], keys * leads * (not is_first), words)
    call(gemm, origin, keys, pitch, k.size, stride, p.packed, p.pitch, p.scores, p.pitch, later)
    call(a.prefetch, ahead[V] + p.top * v.pitch, fetched, v.pitch, v.itemsize * v.size)
    call(
        a.softmax[p.width_index],
        operands.masks(at), operands.masks(grid.column_strides), operands.masks(grid.row_strides),
        a.scalars, start, keys, p.queries, p.scores, p.acc, p.ranges, p.maxima, p.rescale, is_first
    )  # fmt: skip
    call(a.prefetch, ahead[Q] + p.top * q.pitch, fetched, q.pitch, 4 * q.size)
    origin, pitch, stride = values = operands.in_float32(v, at[V], keys, p.upcast)
    if repair_scale:
        _sum_within_ranges(a, p, values, start, keys, repair_scale)
    else:
        acc, following = p.acc + p.pitch, min(a.block_keys, header[_LAST] - end)
        later = _to_prefetch(k, at[K] + keys * k.pitch, following * leads, words)
        call(gemm, origin, v.size, stride, keys, pitch, p.scores, p.pitch, acc, p.pitch, later)
    if not (is_first and is_last):
        call(a.accumulate, p.acc, p.running, p.rescale, 1 + v.size, p.pitch, is_first, is_last)
    if is_last:
        call(a.normalise[p.width_index], p.acc, v.size, p.header + 8 * _NEEDS_REPAIR)
        if not repair_scale:
            _store(a, p, at)


@helper
def _to_prefetch(head: Head, origin: int, tokens: int, words: Int64s) -> int:
    """Describe some tokens in `words`, and return what a `StridedGemm` takes as `ahead`."""
    words[0], words[1], words[2], words[3] = origin, tokens, head.pitch, head.size * head.itemsize
    return int(address(words)) if tokens and head.stride == head.itemsize else 0


@helper
def _store(a: Attention, p: _Panel, at: Int64s) -> None:
    y = at[Y], a.grid.row_strides[Y], 4
    operands.call_2d(a.unpack, y, (p.acc + p.pitch, 4, p.pitch), p.queries, a.v.size)
    if a.has_stats:
        copy_bytes(at[STATS], p.maxima, 4 * p.queries)
        copy_bytes(at[STATS] + 4 * a.grid.rows, p.acc, 4 * p.queries)


@helper
def _repair(a: Attention, p: _Panel) -> None:
    """Recompute the results that are not finite, since two causes are the kernel's own.

    A query may have multiplied a weight of 0 by a NaN or an infinity outside its key range.
    Or an accumulator may have overflowed before its division by the running sum.
    """
    header, at = elements(p.header, np.int64), stack()
    first, scale = header[_FIRST], 1.0 if a.has_ranges else a.overflow_scale
    _offset(a.grid, p.origins, p.top, 0, at)
    while header[_NEEDS_REPAIR] and scale >= a.overflow_scale:
        for key_block in range(first // a.block_keys, ceil_div(header[_LAST], a.block_keys)):
            _attend(a, p, key_block, False, scale)
        for query in range(p.queries):
            y = elements(at[Y] + query * a.grid.row_strides[Y], np.float32)
            for i in range(a.v.size):
                if not math.isfinite(y[i]):
                    y[i] = elements(p.acc + (1 + i) * p.pitch, np.float32)[query] * (1 / scale)
        scale *= a.overflow_scale


@helper
def _sum_within_ranges(
    a: Attention, p: _Panel, values: tuple[int, int, int], start: int, keys: int, scale: float
) -> None:
    """Sum a block's weighted values times `scale`. NaN and infinity stay within key ranges."""
    v, finite, acc = a.v, elements(p.finite_values, np.float32), p.acc + p.pitch
    origin, pitch, stride = values
    for key in range(keys):
        for i in range(v.size):
            value = elements(origin + key * pitch + i * stride, np.float32)[0]
            finite[key * v.size + i] = value * scale if math.isfinite(value) else 0.0
    gemm = a.gemm[p.width_index]
    call(gemm, p.finite_values, v.size, 4, keys, 4 * v.size, p.scores, p.pitch, acc, p.pitch, 0)
    starts, ends = elements(p.ranges, np.int32), elements(p.ranges + p.pitch, np.int32)
    for key in range(keys):
        weights = elements(p.scores + key * p.pitch, np.float32)
        for i in range(v.size):
            value = elements(origin + key * pitch + i * stride, np.float32)[0]
            for query in range(0 if math.isfinite(value) else p.queries):
                if not a.has_ranges or starts[query] <= start + key < ends[query]:
                    elements(acc + i * p.pitch, np.float32)[query] += weights[query] * value
