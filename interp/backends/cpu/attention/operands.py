"""The operands of attention, as rules lay them out and kernels read them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.attention.softmax import SAFE_SCORE, AbsMax, ScoreOptions
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.kernel import (
    Address,
    Int64s,
    Size,
    address,
    call,
    elements,
    helper,
    stack,
)
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.formula import Formula
from interp.backends.cpu.elementwise.kernel import Grid
from interp.backends.cpu.elementwise.tiling import copy_microkernel, grid_of, layouts_of
from interp.backends.cpu.target import Level
from interp.ir.dims import Shape, ceil_div
from interp.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType, dtype_name, finite_range
from interp.ir.graph import Node, Value
from interp.ops.elementwise.cast import Cast
from interp.ops.layout.reshape import ReshapeBase
from interp.ops.nn.attention_scores import AttentionScores, Masks
from interp.program.expressions import Term
from interp.program.view import View, merged

Y, Q, K, V, STARTS, ENDS, MASK, VISIBLE, SINKS, STATS, EXTRA = range(11)
"""The operands of a grid, whose rows are queries and columns keys. A kernel's own start at EXTRA.

The softmax statistics are [2, queries]: the running maxima, and the reciprocals of the running
sums. They stand for FlashAttention's log-sum-exp.
"""
_HALVES = "float16", "bfloat16"
_ROUND_WORK = 1 << 31
"""A thread's multiplications in a round of tasks: some 50 ms. A run can stop between rounds."""


class Operands(NamedTuple):
    """The inputs of attention, with a placeholder for each absent one."""

    q: View  # With all the leading axes of the result.
    k: View
    v: View
    starts: View
    ends: View
    mask: View
    visible: View
    sinks: View
    scalars: View  # The scale and the soft cap.
    options: ScoreOptions
    safe_qk: float
    """The bound on `q @ kᵀ` below which a masked-out key is sure to have no weight."""

    def aligned(self, y: View, *others: View) -> list[View]:
        """Return the operands up to ENDS, and then `others`, as the views of a grid."""
        views = *row_starts((y, self.q), (self.k, self.v)), self.starts, self.ends, *others
        shape = (*self.q.shape[:-1], self.k.shape[-2])
        return merged([view.broadcast(shape) for view in views], keep=2)

    def panel_grid(self, build: Builder, y: View, stats: View | None, *own: View) -> Grid:
        """Return the grid for a kernel whose queries lie along the lanes."""
        masks = [build.once(_key_major, distinct(x)) for x in (self.mask, self.visible, self.sinks)]
        maxima = stats.narrowed(-2, 0, 1).moved(-2, -1) if stats else self.scalars
        return grid_of(self.aligned(y, *masks, maxima, *own))


def are_float32(node: Node) -> bool:
    return node.outputs[0].tensor.dtype == FLOAT32


def gather(
    build: Builder, op: AttentionScores, outer: Shape, inputs: Sequence[Value | None]
) -> Operands:
    """Return the operands of `op`. `outer` is its result's leading axes."""
    q, k, v, *others = (build.view(value) if value else None for value in inputs)
    assert q and k and v
    masks = Masks(*(x and x.broadcast((1,) * (2 - x.rank) + x.shape) for x in others))
    options = ScoreOptions(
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
        masks.starts or build.once(_constant, INT64, 0),
        masks.ends or build.once(_constant, INT64, np.iinfo(INT64).max),
        masks.mask or build.once(_constant, FLOAT32, 0),
        masks.visible or build.once(_constant, BOOL, True),
        masks.sinks or build.once(_constant, FLOAT32, 0),
        build.once(_constant, FLOAT32, op.scale, op.softcap),
        options,
        min(SAFE_SCORE, greatest) / max(abs(op.scale), 1),
    )


def before_upcast(build: Builder, value: Value) -> View:
    """Return a view of `value`, or of the 16-bit floats that it is only an upcast of.

    A KV cache is then converted as it is read, and the step that would convert it all is dropped.
    """
    view, node = build.view(value), value.producer
    if node and node.operands and node.operands[0] in build.places:
        source = node.operands[0]
        if isinstance(node.op, Cast) and dtype_name(source.tensor.dtype) in _HALVES:
            return build.view(source)
        if isinstance(node.op, ReshapeBase):
            stored = before_upcast(build, source)
            return (stored.dtype != view.dtype and stored.reshaped(view.shape)) or view
    return view


def _constant(build: Builder, dtype: DType, *numbers: float) -> View:
    """Return a view of the first of `numbers`, which the others follow in memory."""
    return build.constant(np.array(numbers, dtype)).narrowed(0, 0, 1).broadcast((1, 1))


def row_starts(by_query: Sequence[View], by_key: Sequence[View]) -> list[View]:
    """Return each token's first element: as columns of the grid for queries, and rows for keys."""
    columns = [view.narrowed(-1, 0, 1) for view in by_query]
    return columns + [view.narrowed(-1, 0, 1).moved(-2, -1) for view in by_key]


def distinct(view: View) -> View:
    """Return `view` with its broadcast axes cut to one element."""
    for axis, stride in enumerate(view.strides):
        view = view.narrowed(axis, 0, 1) if stride == 0 else view
    return view


def _key_major(build: Builder, mask: View) -> View:
    """Return a mask that varies by query as a copy with adjacent queries, in whole panels."""
    *outer, queries, keys = mask.shape
    if queries == 1:
        return mask
    width = vector_counts(build.processor.level)[-1] * build.lanes
    # An odd number of panels keeps the rows from crowding a few cache sets.
    pitch = (ceil_div(queries, width) // 2 * 2 + 1) * width
    room = build.empty(mask.dtype, (*outer, keys, pitch)).narrowed(-1, 0, queries)
    return build.compute(room.moved(-2, -1), mask)


def mask_layouts(grid: Grid) -> tuple[OperandLayout, ...]:
    """Return how a panel grid's MASK, VISIBLE and SINKS lie along the queries."""
    return tuple(
        OperandLayout(x.dtype, "repeated" if x.strides[-2] == 0 else "adjacent")
        for x in grid.origins[MASK:STATS]
    )


def empty_like(build: Builder, model: View, shape: Shape) -> View:
    """Allocate contiguous rows, ordered like `model`'s, so that merging the heads again is free."""
    last = len(shape) - 1
    order = build.order(model) if model.rank == len(shape) else range(last)
    return build.empty(FLOAT32, shape, [*(axis for axis in order if axis != last), last])


def packer(view: View) -> Microkernel:
    """Return the microkernel that copies a matrix of `view` into contiguous rows."""
    return copy_microkernel(replace(view, strides=(*view.strides[:-1], 4)), view)


def vector_counts(level: Level) -> list[int]:
    """Return the widths that a panel may have, in vectors: 1, 2, 4..."""
    return [1 << power for power in range(level.tile_vectors.bit_length())]


def round_size(task_work: int, threads: int) -> int:
    return max(_ROUND_WORK // task_work, 1) * threads


class Head(NamedTuple):
    """The layout of a head's [tokens, size] matrix, and the microkernels for it."""

    size: Size
    stride: Size
    pitch: Size  # The bytes from one token to the next.
    itemsize: Size
    abs_max: Address
    upcast: Address  # To contiguous rows of float32, or 0 if it is in float32.

    @staticmethod
    def of(view: View) -> "Head":
        (layout,), upcast = layouts_of([view]), None
        if view.dtype != FLOAT32:
            term = Term(f"From{dtype_name(view.dtype).title()}", FLOAT32, (0,))
            upcast = Formula((OperandLayout(FLOAT32, "adjacent"), layout), (term,))
        abs_max = AbsMax((OperandLayout(INT32, "repeated"), layout))
        pitch, stride = view.strides[-2:]
        return Head(view.shape[-1], stride, pitch, view.dtype.itemsize, abs_max, upcast)


@helper
def masks(table: Int64s) -> int:
    """Return the address of a table's entries from MASK on."""
    return int(address(table)) + 8 * MASK


@helper
def keys_read(grid: Grid, at: Int64s, starts: int, queries: int) -> tuple[int, int]:
    """Return the span of some queries' key ranges, which operand `starts` and the next give."""
    first, last = grid.columns, 0
    start_pitch, end_pitch = grid.row_strides[starts], grid.row_strides[starts + 1]
    for row in range(queries if start_pitch or end_pitch else 1):
        start = max(elements(at[starts] + row * start_pitch, np.int64)[0], 0)
        end = min(elements(at[starts + 1] + row * end_pitch, np.int64)[0], grid.columns)
        if start < end:
            first, last = min(first, start), max(last, end)
    return first, last


@helper
def pack_ranges(grid: Grid, at: Int64s, queries: int, rows: int, pitch: int) -> None:
    """Write the starts and the ends of some queries as two rows of int32, padded with zeros."""
    for side in range(2):
        row, step = elements(rows + side * pitch, np.int32), grid.row_strides[STARTS + side]
        for lane in range(pitch // 4):
            bound = elements(at[STARTS + side] + lane * step, np.int64)[0] if lane < queries else 0
            row[lane] = min(max(bound, 0), grid.columns)


@helper
def abs_max(head: Head, origin: int, tokens: int) -> float:
    """Return the greatest absolute value in some rows of a head, or NaN if they hold one."""
    bits = address(stack())
    call_2d(head.abs_max, (bits, 0, 0), (origin, head.pitch, head.stride), tokens, head.size)
    return float(elements(bits, np.float32)[0])


@helper
def in_float32(head: Head, origin: int, tokens: int, room: int) -> tuple[int, int, int]:
    """Return the origin, pitch and stride of some rows in float32. Halves go into `room`."""
    if not head.upcast:
        return origin, head.pitch, head.stride
    rows = room, 4 * head.size, 4
    call_2d(head.upcast, rows, (origin, head.pitch, head.stride), tokens, head.size)
    return rows


@helper
def call_2d(
    microkernel: int, y: tuple[int, int, int], x: tuple[int, int, int], rows: int, columns: int
) -> None:
    """Call a block microkernel on two matrices, each as (address, row stride, column stride)."""
    tables = stack()
    for i in range(3):
        tables[2 * i], tables[2 * i + 1] = y[i], x[i]
    call(microkernel, tables, address(tables) + 16, address(tables) + 32, rows, columns)
