"""The steps of attention: panels of queries, or single queries where a run has only a few."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from interp.backends.cpu.attention.heads import MASK, STATISTICS, Heads
from interp.backends.cpu.attention.kernel import Attention, Widths, attention, scratch_bytes
from interp.backends.cpu.attention.microkernels import (
    Accumulating,
    Prefetching,
    Settling,
    StridedTiles,
    Weighing,
)
from interp.backends.cpu.attention.scores import (
    MODERATE_SCORE,
    OVERFLOW_UNIT,
    Horizon,
    Magnitude,
    Scoring,
)
from interp.backends.cpu.attention.single_query import SingleQuery
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.elementwise import kernel as grid
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.tiling import (
    as_matrices,
    copy_microkernel,
    grid_of,
    launch_blockwise,
    layouts_of,
)
from interp.backends.cpu.elementwise.transpose import Transposition
from interp.ir.dims import Dim, Shape, at_least, ceil_div
from interp.ir.dtypes import BOOL, FLOAT32, INT32, INT64, finite_range
from interp.ops.nn.attention_scores import AttentionScores, Masks
from interp.program.calls import derive, named
from interp.program.view import View, merged

_SCORE_BYTES = 16 << 10
"""A block of scores leaves half of the first-level cache to its operands."""
_MAX_BLOCK_KEYS = 128
_MAX_TASK_QUERIES = 256
_TASKS_PER_THREAD = 6
_MAX_SINGLE_SIZE = 256
_MIN_TASK_WORK = 1 << 14
"""In multiplications by single queries."""
_ROUND_WORK = 1 << 31
"""A thread's multiplications in a round of tasks: some 50 ms. A run can stop between rounds."""
_SINGLE_SLOWDOWN = 8
"""A multiplication by a single query takes about so many times as long."""

_T = TypeVar("_T")


class Operands(NamedTuple):
    """The inputs of attention, with a stand-in for each mask that it lacks."""

    q: View
    """It has all the leading axes of the result."""
    k: View
    v: View
    starts: View
    ends: View
    mask: View
    visible: View
    sinks: View
    numbers: View
    """Those of a `Scorer`."""
    scoring: Scoring
    moderate_product: float

    def on_grid(self, *views: View) -> list[View]:
        """Return views that broadcast to the scores, as [*outer, queries, keys]."""
        shape = (*self.q.shape[:-1], self.k.shape[-2])
        return merged([view.broadcast(shape) for view in views], keep=2)

    def leading(self, result: View) -> list[View]:
        """Return the operands of the grid up to the mask."""
        vectors = by_query(result), by_query(self.q), by_key(self.k), by_key(self.v)
        return [*vectors, self.starts, self.ends]


class Forward(NamedTuple):
    result: View
    statistics: View | None
    """[..., 2, queries]: each query's peak, and what normalises its weights."""


def by_query(view: View) -> View:
    """Return the start of each query's vector, as a column of the scores."""
    return view.narrowed(-1, 0, 1)


def by_key(view: View) -> View:
    """Return the start of each key's vector, as a row of the scores."""
    return view.narrowed(-1, 0, 1).moved(-2, -1)


_made: WeakKeyDictionary[Builder, dict[Hashable, Any]] = WeakKeyDictionary()


def _once(build: Builder, make: Callable[..., _T], *arguments: Hashable) -> _T:
    """Layers share what is derived from their mask, and a gradient shares its forward pass."""
    made, key = _made.setdefault(build, {}), (make, *arguments)
    if key not in made:
        made[key] = make(build, *arguments)
    return cast(_T, made[key])


def _constant(build: Builder, dtype: np.dtype[Any], *numbers: float) -> View:
    """Return the first of these numbers, which the others follow in memory."""
    return build.constant(np.array(numbers, dtype)).narrowed(0, 0, 1).broadcast((1, 1))


def operands_of(
    build: Builder, op: AttentionScores, outer: Shape, inputs: Sequence[View | None]
) -> Operands:
    q, k, v, *others = inputs
    assert q and k and v
    masks = Masks(*(x and x.broadcast((1,) * (2 - x.rank) + x.shape) for x in others))
    scoring = Scoring(
        has_mask=masks.mask is not None,
        has_visible=masks.visible is not None,
        has_ranges=masks.starts is not None,
        has_sinks=masks.sinks is not None,
        has_softcap=op.softcap != 0,
        score_dtype=op.score_dtype,
        zero_masked_rows=op.zero_masked_rows,
        zero_nan_rows=op.zero_nan_rows,
    )
    _, greatest = finite_range(FLOAT32 if op.score_dtype is None else op.score_dtype)
    return Operands(
        q.broadcast((*outer, *q.shape[-2:])),
        k,
        v,
        masks.starts or _once(build, _constant, INT64, 0),
        masks.ends or _once(build, _constant, INT64, np.iinfo(INT64).max),
        masks.mask or _once(build, _constant, FLOAT32, 0),
        masks.visible or _once(build, _constant, BOOL, True),
        masks.sinks or _once(build, _constant, FLOAT32, 0),
        _once(build, _constant, FLOAT32, op.scale, op.softcap),
        scoring,
        min(MODERATE_SCORE, float(greatest)) / max(abs(op.scale), 1),
    )


def empty_like(build: Builder, model: View, shape: Shape) -> View:
    """Allocate adjacent vectors, laid out like `model`'s, so that joining heads again is free."""
    last = len(shape) - 1
    is_alike = model.rank == len(shape)
    order = build.order(model) if is_alike else range(last)
    return build.empty(FLOAT32, shape, [*(axis for axis in order if axis != last), last])


def launch_forward(build: Builder, o: Operands, *, for_gradient: bool) -> Forward:
    """Only a forward pass that is `for_gradient` keeps statistics."""
    return _once(build, _forward, o, True) if for_gradient else _forward(build, o, False)


def _forward(build: Builder, o: Operands, for_gradient: bool) -> Forward:
    *outer, queries, _ = o.q.shape
    result = empty_like(build, o.q, (*outer, queries, o.v.shape[-1]))
    forward = Forward(result, build.empty(FLOAT32, (*outer, 2, queries)) if for_gradient else None)
    takes_singly = not for_gradient and all(map(_has_short_rows, (o.q, o.k, o.v)))
    few = build.lanes // 4 * takes_singly
    if few and not at_least(queries, few + 1):
        _launch_single_queries(build, o, result, few)
    if not at_least(few, queries):
        _launch_panels(build, o, forward, few)
    return forward


def _has_short_rows(view: View) -> bool:
    size = view.shape[-1]
    return isinstance(size, int) and size <= _MAX_SINGLE_SIZE and view.is_adjacent(-1)


def round_size(task_work: int, threads: int) -> int:
    """Return the most tasks, each of so many multiplications, that a round may have."""
    return max(_ROUND_WORK // task_work, 1) * threads


def _launch_single_queries(build: Builder, o: Operands, result: View, few: int) -> None:
    views = o.on_grid(*o.leading(result), o.mask, o.visible, o.sinks, o.numbers)
    key_size, value_size = o.k.shape[-1], o.v.shape[-1]
    assert isinstance(key_size, int)
    assert isinstance(value_size, int)
    microkernel = SingleQuery(layouts_of(views), key_size, value_size, o.scoring)
    g = grid_of(views)
    work = g.columns * (key_size + value_size)
    sizes = g.matrices, g.rows, work, few, build.target.threads
    tasks, matrices, per_round = derive(_single_blocks, 3, *sizes)
    arguments = grid.Blockwise(g, microkernel, matrices, g.rows, g.columns)
    build.launch(
        grid.blockwise,
        arguments,
        tasks,
        name="singlequery",
        round=per_round,
        reads=o[:3],
        writes=[result],
    )


@named
def _single_blocks(
    matrices: int, queries: int, work: int, few: int, threads: int
) -> tuple[int, int, int]:
    """Return the number of tasks, the matrices of each, and the tasks of a round."""
    each = grid.ceil_div(_MIN_TASK_WORK, queries * work)
    per_round = round_size(_SINGLE_SLOWDOWN * each * queries * work, threads)
    return grid.ceil_div(matrices, each) * (queries <= few), each, per_round


def vector_counts(build: Builder) -> list[int]:
    """Return the widths of the tiles, in vectors."""
    return [1 << power for power in range(build.processor.level.tile_vectors.bit_length())]


def panel_operands(build: Builder, o: Operands, forward: Forward) -> list[View]:
    """Return the operands that the grids of both kernels start with."""
    terms = [_once(build, _by_keys, _distinct(x)) for x in (o.mask, o.visible, o.sinks)]
    peaks = forward.statistics and forward.statistics.narrowed(-2, 0, 1).moved(-2, -1)
    return [*o.leading(forward.result), *terms, peaks or o.numbers]


def term_layouts(views: Sequence[View]) -> tuple[OperandLayout, ...]:
    """Return how the mask, what is visible and the sinks lie along a panel's queries."""
    terms = views[MASK:STATISTICS]
    return tuple(
        OperandLayout(x.dtype, "repeated" if x.strides[-2] == 0 else "adjacent") for x in terms
    )


def _launch_panels(build: Builder, o: Operands, forward: Forward, few: int) -> None:
    lanes, counts = build.lanes, vector_counts(build)
    horizon = _once(build, _horizon, *map(_distinct, (o.mask, o.starts, o.ends)))
    views = o.on_grid(*panel_operands(build, o, forward), *horizon)
    widths = Widths(
        lanes,
        [StridedTiles(count) for count in counts],
        [Weighing(count, term_layouts(views), o.scoring) for count in counts],
        [Settling(count, o.scoring) for count in counts],
    )
    g, width = grid_of(views), counts[-1] * lanes
    sizes = g.matrices, g.rows, g.columns, o.k.shape[-1], o.v.shape[-1]
    blocks = derive(_panel_blocks, 5, *sizes, width, few, build.target.threads)
    tasks, scratch, task_queries, block_keys, per_round = blocks
    arguments = Attention(
        g,
        queries=heads_of(build, o.q),
        keys=heads_of(build, o.k),
        values=heads_of(build, o.v),
        widths=widths,
        numbers=o.numbers,
        moderate_product=o.moderate_product,
        overflow_unit=OVERFLOW_UNIT,
        has_ranges=o.scoring.has_ranges,
        has_statistics=forward.statistics is not None,
        panel_width=width,
        task_queries=task_queries,
        block_keys=block_keys,
        pack=packing(build, o.q.moved(-2, -1)),
        unpack=Transposition(),
        accumulate=Accumulating(),
        prefetch=Prefetching(),
    )
    build.launch(
        attention,
        arguments,
        tasks,
        scratch=scratch,
        round=per_round,
        reads=o[:3],
        writes=[*filter(None, forward)],
    )


def packing(build: Builder, view: View) -> Microkernel:
    """Return the microkernel that copies a matrix of `view` into adjacent rows."""
    return copy_microkernel(replace(view, strides=(*view.strides[:-1], 4)), view)


def heads_of(build: Builder, view: View) -> Heads:
    magnitude = Magnitude((OperandLayout(INT32, "repeated"), *layouts_of([view])))
    return Heads(view.shape[-1], view.strides[-1], view.strides[-2], magnitude)


@named
@lru_cache(maxsize=256)
def _panel_blocks(
    matrices: int,
    queries: int,
    keys: int,
    key_size: int,
    value_size: int,
    width: int,
    few: int,
    threads: int,
) -> tuple[int, int, int, int, int]:
    """Return the tasks, the scratch bytes, a task's queries, a block's keys and a round's tasks."""
    query_work = keys * (key_size + value_size)
    most_queries = min(_MAX_TASK_QUERIES, round_size(query_work, 1))
    wanted = grid.ceil_div(_TASKS_PER_THREAD * threads, matrices) if threads > 1 else 1
    panels = grid.ceil_div(queries, max(wanted, grid.ceil_div(queries, most_queries)) * width)
    most_keys = min(_SCORE_BYTES // (4 * width), _MAX_BLOCK_KEYS)
    block_keys = grid.ceil_div(keys, grid.ceil_div(keys, most_keys))
    tasks = matrices * grid.ceil_div(queries, panels * width) * (queries > few)
    scratch = scratch_bytes(panels, width, block_keys, key_size, value_size)
    per_round = round_size(panels * width * query_work, threads)
    return tasks, scratch, panels * width, block_keys, per_round


def _horizon(build: Builder, mask: View, low: View, high: View) -> tuple[View, View]:
    """For each query, return where the keys that it reads and sees start and end."""
    if mask.shape[-1] == 1:
        return low, high
    rank = max(view.rank for view in (mask, low, high))
    aligned = ((1,) * (rank - view.rank) + view.shape for view in (mask, low, high))
    shape = [next((dim for dim in dims if dim != 1), 1) for dims in zip(*aligned, strict=True)]
    bounds = build.empty(INT64, (*shape[:-1], 2))
    starts, ends = bounds.narrowed(-1, 0, 1), bounds.narrowed(-1, 1, 1)
    views = as_matrices([x.broadcast(shape) for x in (starts, ends, mask, low, high)], keep=1)
    launch_blockwise(
        build, Horizon(layouts_of(views)), views, cost=2, whole_rows=True, writes=views[:2]
    )
    return starts, ends


def _by_keys(build: Builder, mask: View) -> View:
    """Return it with adjacent queries and room to read whole panels, if queries differ in it."""
    *outer, queries, keys = mask.shape
    if queries == 1:
        return mask
    width = vector_counts(build)[-1] * build.lanes
    # An odd number of panels keeps the rows from crowding a few cache sets.
    pitch: Dim = (ceil_div(queries, width) // 2 * 2 + 1) * width
    room = build.empty(mask.dtype, (*outer, keys, pitch)).narrowed(-1, 0, queries)
    return build.compute(room.moved(-2, -1), mask)


def _distinct(view: View) -> View:
    """Return it without what it repeats."""
    for axis, stride in enumerate(view.strides):
        view = view.narrowed(axis, 0, 1) if stride == 0 else view
    return view
