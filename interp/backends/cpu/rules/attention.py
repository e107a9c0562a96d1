"""Attention, by panels of queries, or by single queries where a run has only a few."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.kernels import grid
from interp.backends.cpu.kernels.attention import Attention, Heads, Widths, attention, scratch_bytes
from interp.backends.cpu.launches.sweeps import (
    as_matrices,
    copy_routine,
    grid_of,
    launch_sweep,
    slots_of,
)
from interp.backends.cpu.routines.block import Slot
from interp.backends.cpu.routines.query_panels import Prefetching, Settling, StridedTiles, Weighing
from interp.backends.cpu.routines.scores import TAME_SCALE, Horizon, Magnitude, Weighting
from interp.backends.cpu.routines.single_query import SingleQuery
from interp.backends.cpu.routines.transpose import Transposition
from interp.backends.cpu.rule import rule
from interp.backends.cpu.steps import derive
from interp.ir.dims import Dim, at_least, ceil_div
from interp.ir.dtypes import FLOAT32, INT32
from interp.ir.graph import Node
from interp.lowering.view import View, merged
from interp.ops.nn.dot_product import DotProductAttention

_SCORE_BYTES = 16 << 10
"""A block of scores leaves half of the first-level cache to its operands."""
_MAX_BLOCK_KEYS = 128
_MAX_TASK_QUERIES = 256
_TASKS_PER_THREAD = 6
_MAX_SINGLE_SIZE = 256
_MIN_TASK_WORK = 1 << 14
"""In multiplications by single queries."""


class _Operands(NamedTuple):
    result: View
    q: View
    k: View
    v: View
    terms: list[View]
    """Of the scores: the scale, and perhaps the mask and what is visible."""
    weighting: Weighting

    def on_grid(self, *others: View) -> list[View]:
        """Each as [*outer, queries, keys]. The first four give the start of a vector."""
        y, q, k, v = (view.narrowed(-1, 0, 1) for view in (self.result, self.q, self.k, self.v))
        shape = (*self.result.shape[:-1], self.k.shape[-2])
        views = (y, q, k.moved(-2, -1), v.moved(-2, -1), *others)
        return merged([view.broadcast(shape) for view in views], keep=2)


def _is_float32(node: Node) -> bool:
    """`visible` is never given without a mask, whose place it would take among the terms."""
    if len(node.inputs) > 5 or node.op_as(DotProductAttention).softcap:
        return False
    return node.outputs[0].tensor.dtype == FLOAT32 and None not in node.inputs[: len(node.operands)]


@rule("interp::DotProductAttention", accepts=_is_float32)
def _attention(build: Builder, node: Node) -> View:
    """The result is laid out like the queries, so that joining the heads again is free."""
    op = node.op_as(DotProductAttention)
    q, k, v, *masks = map(build.view, node.operands)
    *outer, queries, _ = shape = node.outputs[0].tensor.shape
    q, last = q.broadcast((*outer, *q.shape[-2:])), len(shape) - 1
    result = build.empty(FLOAT32, shape, [*(axis for axis in build.order(q) if axis != last), last])
    masks = [mask.broadcast((1,) * (2 - mask.rank) + mask.shape) for mask in masks]
    terms = [build.constant(np.array(op.scale, FLOAT32)), *masks]
    o = _Operands(result, q, k, v, terms, Weighting(op.zero_masked_rows, op.zero_nan_rows))
    few = build.machine.target.lanes // 4 if all(map(_has_short_rows, (q, k, v))) else 0
    if few and not at_least(queries, few + 1):
        _launch_single_queries(build, o, few)
    if not at_least(few, queries):
        _launch_panels(build, o, few, may_skip=abs(op.scale) < TAME_SCALE)
    return result


def _has_short_rows(view: View) -> bool:
    size = view.shape[-1]
    return isinstance(size, int) and size <= _MAX_SINGLE_SIZE and view.is_adjacent(-1)


def _launch_single_queries(build: Builder, o: _Operands, few: int) -> None:
    views, key_size, value_size = o.on_grid(*o.terms), o.k.shape[-1], o.v.shape[-1]
    assert isinstance(key_size, int)
    assert isinstance(value_size, int)
    routine = build.routine(SingleQuery(slots_of(views), key_size, value_size, o.weighting))
    g = grid_of(views)
    work = g.columns * (key_size + value_size)
    tasks, matrices = derive(_single_blocks, 2, g.matrices, g.rows, work, few)
    arguments = grid.Sweep(g, routine, matrices, g.rows, g.columns)
    build.launch(grid.sweep, arguments, tasks, name="singlequery")


def _single_blocks(matrices: int, queries: int, work: int, few: int) -> tuple[int, int]:
    """The number of tasks, and the matrices of each."""
    each = grid.ceil_div(_MIN_TASK_WORK, queries * work)
    return grid.ceil_div(matrices, each) * (queries <= few), each


def _launch_panels(build: Builder, o: _Operands, few: int, *, may_skip: bool) -> None:
    level, (scale, *masks) = build.machine.target.level, o.terms
    counts = [1 << power for power in range(level.tile_vectors.bit_length())]
    width = counts[-1] * level.lanes
    horizon = _horizon(build, masks[0] if masks and may_skip else None)
    views = o.on_grid(*horizon, scale, *(_by_keys(build, mask, width) for mask in masks))
    slots = tuple(
        Slot(view.dtype, "repeated" if view.strides[-2] == 0 else "adjacent") for view in views[6:]
    )
    widths = Widths(
        level.lanes,
        [build.routine(StridedTiles(count)) for count in counts],
        [build.routine(Weighing(count, slots, o.weighting)) for count in counts],
        [build.routine(Settling(count, o.weighting)) for count in counts],
    )
    g, columns = grid_of(views), o.q.moved(-2, -1)
    sizes = g.matrices, g.rows, g.columns, o.k.shape[-1] + o.v.shape[-1]
    blocks = derive(_panel_blocks, 4, *sizes, width, few, build.machine.threads)
    tasks, scratch, task_queries, block_keys = blocks
    packing = copy_routine(replace(columns, strides=(*columns.strides[:-1], 4)), columns)
    q, k, v = (_heads(build, view) for view in (o.q, o.k, o.v))
    pack, unpack, prefetch = map(build.routine, (packing, Transposition(), Prefetching()))
    arguments = Attention(
        g, q, k, v, widths, width, task_queries, block_keys, pack, unpack, prefetch
    )
    build.launch(attention, arguments, tasks, scratch=scratch)


def _heads(build: Builder, view: View) -> Heads:
    magnitude = Magnitude((Slot(INT32, "repeated"), *slots_of([view])))
    return Heads(view.shape[-1], view.strides[-1], view.strides[-2], build.routine(magnitude))


@lru_cache(maxsize=256)
def _panel_blocks(
    matrices: int, queries: int, keys: int, sizes: int, width: int, few: int, threads: int
) -> tuple[int, int, int, int]:
    """The number of tasks, each thread's scratch bytes, a task's queries and a block's keys."""
    wanted = grid.ceil_div(_TASKS_PER_THREAD * threads, matrices) if threads > 1 else 1
    blocks = max(wanted, grid.ceil_div(queries, _MAX_TASK_QUERIES))
    task_queries = width * grid.ceil_div(queries, blocks * width)
    most_keys = min(_SCORE_BYTES // (4 * width), _MAX_BLOCK_KEYS)
    block_keys = grid.ceil_div(keys, grid.ceil_div(keys, most_keys))
    tasks = matrices * grid.ceil_div(queries, task_queries) * (queries > few)
    scratch = scratch_bytes(task_queries, width, block_keys, sizes)
    return tasks, scratch, task_queries, block_keys


_prepared: WeakKeyDictionary[Builder, dict[tuple[str, View], View]] = WeakKeyDictionary()
"""What is derived from a mask serves all the layers that share it."""


def _horizon(build: Builder, mask: View | None) -> tuple[View, View]:
    """For each query, where the keys that it sees start and end."""
    if mask is None or mask.shape[-1] == 1 or mask.strides[-1] == 0:
        bounds = build.constant(np.array([0, np.iinfo(INT32).max], INT32))
        return bounds.narrowed(-1, 0, 1), bounds.narrowed(-1, 1, 1)
    mask, known = _distinct(mask), _prepared.setdefault(build, {})
    is_new = ("horizon", mask) not in known
    bounds = known.setdefault(("horizon", mask), build.empty(INT32, (*mask.shape[:-1], 2)))
    starts, ends = bounds.narrowed(-1, 0, 1), bounds.narrowed(-1, 1, 1)
    if is_new:
        views = as_matrices([view.broadcast(mask.shape) for view in (starts, ends, mask)], keep=1)
        launch_sweep(build, Horizon(slots_of(views)), views, cost=2, whole_rows=True)
    return starts, ends


def _by_keys(build: Builder, mask: View, width: int) -> View:
    """With adjacent queries, and room to read whole panels, if it differs between queries."""
    mask, known = _distinct(mask), _prepared.setdefault(build, {})
    *outer, queries, keys = mask.shape
    if queries != 1 and ("by keys", mask) not in known:
        # An odd number of panels keeps the rows from crowding a few cache sets.
        pitch: Dim = (ceil_div(queries, width) // 2 * 2 + 1) * width
        room = build.empty(mask.dtype, (*outer, keys, pitch)).narrowed(-1, 0, queries)
        known["by keys", mask] = build.compute(room.moved(-2, -1), mask)
    return known.get(("by keys", mask), mask)


def _distinct(view: View) -> View:
    """Without what it repeats."""
    for axis, stride in enumerate(view.strides):
        view = view.narrowed(axis, 0, 1) if stride == 0 else view
    return view
