"""Attention as one step."""

from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Routine
from interp.backends.cpu.kernels import grid
from interp.backends.cpu.kernels.attention import Attention, Half, attention
from interp.backends.cpu.routines.lines import Softmax
from interp.backends.cpu.routines.tiles import ProductTile
from interp.backends.cpu.rule import rule
from interp.backends.cpu.steps import derive
from interp.backends.cpu.sweeps import copy_routine, grid_of, slots_of
from interp.backends.cpu.target import TILE_ROWS
from interp.backends.cpu.weights import panel_width, panels_of
from interp.ir.dims import Dim, ceil_div
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.lowering.copies import dense_copy
from interp.lowering.rules import is_float32
from interp.lowering.view import View, merged
from interp.ops.nn.dot_product import DotProductAttention

_MIN_QUERIES = 48
"""Each task packs the keys and values for itself, which fewer queries would not pay for."""


class _Product:
    """One half's sizes: its right-hand operand, and a tile of its sums."""

    def __init__(self, build: Builder, operand: View) -> None:
        self._build, self._operand = build, operand
        depth, columns = operand.shape[-2:]
        self._width = panel_width(build, columns)
        row_bytes = 4 * self._width * ceil_div(columns, self._width)
        self.sums = replace(operand, shape=(TILE_ROWS, columns), strides=(row_bytes + 64, 4))
        self.scratch = depth * row_bytes, TILE_ROWS * self.sums.strides[0]

    def half(self, offsets: list[Dim], finish: Routine, views: list[View]) -> Half:
        build = self._build
        return Half(
            panels_of(build, self._operand, self._width),
            packed_offset=offsets[0],
            sums_offset=offsets[1],
            pitch=self.sums.strides[0],
            tile=build.routine(ProductTile(self._width // build.machine.target.lanes)),
            finish=build.routine(finish),
            row_strides=[view.strides[-2] for view in views],
            column_strides=[view.strides[-1] for view in views],
        )


@rule("interp::DotProductAttention", accepts=is_float32)
def _attention(build: Builder, node: Node) -> View:
    """The result is laid out like the queries, so that joining the heads again is free."""
    op = node.op_as(DotProductAttention)
    q, k, v, *mask = map(build.view, node.operands)
    *outer, queries, _ = shape = node.outputs[0].tensor.shape
    q = (q if q.is_adjacent(-1) else dense_copy(build, q)).broadcast((*outer, *q.shape[-2:]))
    last = len(shape) - 1
    result = build.empty(FLOAT32, shape, [*(axis for axis in build.order(q) if axis != last), last])
    scale = build.constant(np.array(op.scale, FLOAT32))
    extras = [view.broadcast((*outer, queries, k.shape[-2])) for view in (scale, *mask)]

    scores, mixing = _Product(build, k.moved(-2, -1)), _Product(build, v)
    *offsets, scratch = accumulate((*scores.scratch, *mixing.scratch), initial=0)
    softmax_views, copy_views = [scores.sums, scores.sums, *extras], [result, mixing.sums]
    softmax = Softmax(slots_of(softmax_views), op.zero_masked_rows)
    origins = [view.narrowed(-2, 0, 1).narrowed(-1, 0, 1).broadcast(shape) for view in (k, v)]
    layout = grid_of(merged([result, q, *origins, *extras], keep=2))
    tasks, row_blocks = derive(_blocks, 2, layout.matrices, queries, build.machine.threads)
    arguments = Attention(
        layout,
        row_blocks,
        scores.half(offsets[:2], softmax, softmax_views),
        mixing.half(offsets[2:], copy_routine(*copy_views), copy_views),
    )
    build.launch(attention, arguments, tasks, scratch=scratch)
    return result


@lru_cache(maxsize=256)
def _blocks(matrices: int, queries: int, threads: int) -> tuple[int, int]:
    wanted = grid.ceil_div(4 * threads, matrices) if threads > 1 else 1
    row_blocks = max(min(wanted, queries // _MIN_QUERIES), 1)
    return matrices * row_blocks, row_blocks
