"""The backward pass through the softmax of attention, for queries that lie along the lanes."""

import math
import operator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from interp.backends.cpu.attention.microkernels import panel_term
from interp.backends.cpu.attention.scores import Scorer, Scoring, is_finite, weight
from interp.backends.cpu.codegen.emit import Code, Microkernel, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, OperandLayout, Row
from interp.ir.dtypes import FLOAT32, INT32

MaskGradient: TypeAlias = Literal["by query", "by key"] | None

_PEAKS, _FACTORS, _MEANS, _PASSES = range(4)
"""The rows of a group's state. For each query: its peak, what normalises its weights, the weighted
mean of their gradients, and whether it passes a gradient to its scores."""


@dataclass(frozen=True)
class QueryState(Microkernel):
    """Completes the state of a group, whose first two rows are the forward pass's statistics.

    `y` and `dy` are [size, queries]. The gradients of any sinks are stored at `dsinks`.
    """

    sinks: OperandLayout
    scoring: Scoring

    def emit(
        self,
        code: Code,
        state: Num,
        pitch: Num,
        queries: Num,
        y: Num,
        dy: Num,
        size: Num,
        sinks: Num,
        dsinks: Num,
    ) -> None:
        lanes = code.lanes
        for start in code.range(0, queries, lanes):
            used, rows = Span(code, start, lanes, queries - start), state + 4 * start
            mean, greatest = (
                Variable(code.number(0, FLOAT32, lanes)),
                Variable(code.number(0, INT32, lanes)),
            )
            for at in code.range(4 * start, size * pitch, pitch):
                grad = code.load(dy, FLOAT32, at, lanes)
                mean.value = grad.fma(code.load(y, FLOAT32, at, lanes), mean.value)
                greatest.value = greatest.value.at_least(abs(grad).bits(INT32))
            peak, factor = (code.load(rows, FLOAT32, i * pitch, lanes) for i in (_PEAKS, _FACTORS))
            passes = ~factor.equals(0) & (is_finite(factor) | (greatest.value > 0))
            code.store(mean.value, rows, _MEANS * pitch)
            code.store(used.masked(passes, False).astype(INT32), rows, _PASSES * pitch)
            if self.scoring.has_ranges:
                is_proper = is_finite(greatest.value.bits(FLOAT32))
                code.store(where(is_proper, factor, math.nan), rows, _FACTORS * pitch)
            if self.scoring.has_sinks:
                share = weight(panel_term(Row(code, self.sinks, sinks, pitch), used), peak) * factor
                used.store(where(passes, -share * mean.value, 0), dsinks)


@dataclass(frozen=True)
class ScoreGradients(Microkernel):
    """Turns a block of products into weights, and the weights' gradients into the products'.

    Both blocks are [keys, queries]. The mask and what is visible are given as to `Weighing`.
    `dmask` is a matrix with a row for each key. It receives the gradients of the scores "by query",
    or gains their sum "by key".
    """

    layouts: tuple[OperandLayout, ...]
    scoring: Scoring
    mask_gradient: MaskGradient

    def emit(
        self,
        code: Code,
        origins: Num,
        key_strides: Num,
        query_strides: Num,
        numbers: Num,
        first_key: Num,
        keys: Num,
        queries: Num,
        weights: Num,
        grads: Num,
        ranges: Num,
        state: Num,
        pitch: Num,
        dmask: Num,
        dmask_pitch: Num,
    ) -> None:
        lanes, scoring, scorer = code.lanes, self.scoring, Scorer(code, self.scoring, numbers)
        terms = Block(code, self.layouts, origins, key_strides, query_strides)
        for start in code.range(0, queries, lanes):
            used, rows = Span(code, start, lanes, queries - start), state + 4 * start
            starts, ends = (code.load(ranges, INT32, i * pitch + 4 * start, lanes) for i in (0, 1))
            passes = code.load(rows, INT32, _PASSES * pitch, lanes)
            peak, factor, mean = (
                code.load(rows, FLOAT32, i * pitch, lanes) for i in (_PEAKS, _FACTORS, _MEANS)
            )
            for key in code.range(0, keys):
                at, index = key * pitch + 4 * start, (first_key + key).astype(INT32)
                is_read = (starts <= index) & (ends > index) if scoring.has_ranges else None
                mask, visible = (panel_term(row, used) for row in terms.row(key))
                product = code.load(weights, FLOAT32, at, lanes)
                share = scoring.usable(weight(scorer.score(product, mask, visible), peak)) * factor
                dscore = where(passes > 0, share * (code.load(grads, FLOAT32, at, lanes) - mean), 0)
                code.store(_only(is_read, share), weights, at)
                code.store(_only(is_read, scorer.pull_back(dscore, product, visible)), grads, at)
                if self.mask_gradient == "by query":
                    used.store(_only(is_read, dscore), dmask + key * dmask_pitch)
                elif self.mask_gradient == "by key":
                    total = across_lanes(_only(is_read, dscore), operator.add)
                    code.store(code.load(dmask, FLOAT32, 4 * key) + total, dmask, 4 * key)


def _only(is_read: Num | None, x: Num) -> Num:
    return x if is_read is None else where(is_read, x, 0)


@dataclass(frozen=True)
class Adding(BlockMicrokernel):
    """Adds a block to the result."""

    layouts: tuple[OperandLayout, ...] = (OperandLayout(FLOAT32, "adjacent"),) * 2

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            y, x = block.row(index)
            for span in code.spans(columns):
                y[span] = y[span] + x[span]
