"""The microkernels of the forward and backward passes, whose queries lie along the lanes.

Keys and values are read one element at a time, so they need no packing, and heads may have any
size. Each lane has a softmax of its own, so nothing is summed across lanes.

A block's scores are [keys, width]. Its accumulators are [1 + value size, width]: the sum of the
weights, and then the weighted values. Key ranges are two rows, of starts and of ends.
"""

import math
import operator
from typing import Literal, TypeAlias

from interp.backends.cpu.attention import softmax
from interp.backends.cpu.attention.softmax import ScoreMod, ScoreOptions, is_finite, weight
from interp.backends.cpu.codegen.emit import Code, Microkernel, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, OperandLayout, Row
from interp.backends.cpu.target import MAX_MR
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64

_SHORT_TILE = 4
_CHAINS = 4
_MAXIMA, _FACTORS, _DELTAS, _PASSES = range(4)
"""The rows of the backward pass's state. For each query: its two softmax statistics, `dy · y`, and
whether it passes a gradient to its scores."""

MaskGradient: TypeAlias = Literal["by query", "by key"] | None


class StridedGemm(Microkernel):
    """A GEMM, `c = matrix @ panel`, or `+=` if it `adds`. Strides and pitches are in bytes.

    Between its tiles it prefetches `ahead`, unless that is 0: the address of four words, which are
    the origin, the number, the pitch and the length of some rows.
    """

    vectors: int
    adds: bool = False

    def emit(
        self,
        code: Code,
        matrix: Num,
        rows: Num,
        row_stride: Num,
        k_count: Num,
        k_stride: Num,
        panel: Num,
        panel_pitch: Num,
        c: Num,
        c_pitch: Num,
        ahead: Num,
    ) -> None:
        width = self.vectors * code.lanes

        def tile(indices: list[Num]) -> None:
            with code.when(ahead > 0):
                origin, count, pitch, length = (code.word(ahead, i) for i in range(4))
                first, last = indices[0] * count / rows, (indices[-1] + 1) * count / rows
                RowPrefetch().emit(code, origin + first * pitch, last - first, pitch, length)
            accs = [Variable(code.number(0, FLOAT32, width)) for _ in indices]
            sources = [matrix + index * row_stride for index in indices]
            for k in code.range(0, k_count):  # Unrolled, it would run out of address registers.
                right = code.load(panel, FLOAT32, k * panel_pitch, width)
                for source, acc in zip(sources, accs, strict=True):
                    left = code.load(source, FLOAT32, k * k_stride)
                    acc.value = right.fma(left, acc.value)
            places = [c + index * c_pitch for index in indices]
            for acc, place in zip(accs, places, strict=True) if self.adds else ():
                acc.value += code.load(place, FLOAT32, 0, width)
            for acc, place in zip(accs, places, strict=True):
                code.store(acc.value, place)

        # Short tiles take the rest, repeating the last row. Two of them beat a full and a short.
        whole = rows / MAX_MR * MAX_MR
        is_awkward = (whole > 0) & (whole < rows) & (rows - whole + MAX_MR <= 2 * _SHORT_TILE)
        whole = where(is_awkward, whole - MAX_MR, whole)
        for top in code.range(0, whole, MAX_MR):
            tile([top + row for row in range(MAX_MR)])
        for top in code.range(whole, rows, _SHORT_TILE):
            tile([(top + row).at_most(rows - 1) for row in range(_SHORT_TILE)])


def _load_panel(row: Row, used: Span) -> Num:
    """Load a whole panel of a mask. Unused lanes become 0: they may hold slow subnormal numbers."""
    whole = Span(used.code, used.start, used.lanes)
    return row[whole] if row.layout.access == "repeated" else used.masked(row[whole], 0)


class OnlineSoftmax(Microkernel):
    """One step of the online softmax, which turns a block of `k @ qᵀ` into weights, in place.

    It stores their sums, the new running maxima, and the factors that rescale earlier blocks.
    MASK, VISIBLE and SINKS come as a `Block` with a row for each key, padded to whole panels.
    """

    opt_level = 1
    vectors: int
    layouts: tuple[OperandLayout, ...]
    options: ScoreOptions

    def emit(
        self,
        code: Code,
        origins: Num,
        key_strides: Num,
        query_strides: Num,
        scalars: Num,
        first_key: Num,
        keys: Num,
        queries: Num,
        scores: Num,
        acc: Num,
        ranges: Num,
        maxima: Num,
        rescale: Num,
        is_first: Num,
    ) -> None:
        width, options = self.vectors * code.lanes, self.options
        masks = Block(code, self.layouts, origins, key_strides, query_strides)
        score_mod = ScoreMod(code, options, scalars)
        used = Span(code, code.number(0), width, queries)
        starts, ends = (
            code.load(ranges, INT32, row * 4 * width, width) - first_key.astype(INT32)
            for row in range(2)
        )
        old_max = where(is_first > 0, softmax.INITIAL_MAX, code.load(maxima, FLOAT32, 0, width))
        highest = Variable(old_max)
        for key in code.range(0, keys):
            place, (mask, visible, _) = scores + key * (4 * width), masks.row(key)
            qk = code.load(place, FLOAT32, 0, width)
            score = score_mod(qk, _load_panel(mask, used), _load_panel(visible, used))
            if options.has_ranges:
                index = key.astype(INT32)
                score = where((starts <= index) & (ends > index), score, -math.inf)
            code.store(score, place)
            highest.value = highest.value.at_least(score)
        if options.has_sinks:
            sinks = _load_panel(masks.row(0)[2], used)
            highest.value = highest.value.at_least(sinks)
        row_max = softmax.next_max(old_max, highest.value)
        row_sum = self._exponentiate(code, scores, keys, row_max)
        if options.has_sinks:
            share = where(is_first > 0, weight(sinks, row_max), 0)
            row_sum += where(starts < ends, share, 0) if options.has_ranges else share
        code.store(row_sum, acc)
        code.store(row_max, maxima)
        code.store(options.rescale(old_max, row_max), rescale)

    def _exponentiate(self, code: Code, scores: Num, keys: Num, row_max: Num) -> Num:
        """Store the weights and return their sum. Several keys at a time hide exp's latency."""
        width, several = row_max.lanes, max(_CHAINS // self.vectors, 1)
        row_sum, whole = Variable(row_max.like(0)), keys & -several
        for start, stop, step in ((0, whole, several), (whole, keys, 1)):
            maxima = row_max.shuffle(row_max, [*range(width)] * step)
            for key in code.range(start, stop, step):
                place = scores + key * (4 * width)
                weights = weight(code.load(place, FLOAT32, 0, step * width), maxima)
                code.store(self.options.without_nan(weights), place)
                for first in range(0, step * width, width):
                    row_sum.value += weights.shuffle(weights, [*range(first, first + width)])
        return row_sum.value


class RescaledSum(Microkernel):
    """`running = running * rescale + acc`, in float64, so that many blocks do not drift.

    After the last block, `acc` receives the result.
    """

    def emit(
        self,
        code: Code,
        acc: Num,
        running: Num,
        rescale: Num,
        rows: Num,
        pitch: Num,
        is_first: Num,
        is_last: Num,
    ) -> None:
        lanes, end = code.lanes, rows * pitch
        with code.when(is_first > 0):
            for at in code.range(0, end, 4 * lanes):
                code.store(code.load(acc, FLOAT32, at, lanes).astype(FLOAT64), running, 2 * at)
        for column in code.range(0, where(is_first > 0, 0, pitch), 4 * lanes):
            factor = code.load(rescale, FLOAT32, column, lanes).astype(FLOAT64)
            for at in code.range(column, end, pitch):
                added = code.load(acc, FLOAT32, at, lanes).astype(FLOAT64)
                old = code.load(running, FLOAT64, 2 * at, lanes)
                code.store(old.fma(factor, added), running, 2 * at)
        with code.when(is_last > 0):
            for at in code.range(0, end, 4 * lanes):
                code.store(code.load(running, FLOAT64, 2 * at, lanes).astype(FLOAT32), acc, at)


class SoftmaxDivision(Microkernel):
    """The division of a panel's accumulators by their first row, which becomes its reciprocal.

    It sets the int64 at `flag` if a query with finite weights has a result that is not finite.
    """

    opt_level = 1
    vectors: int
    options: ScoreOptions

    def emit(self, code: Code, acc: Num, rows: Num, flag: Num) -> None:
        width = self.vectors * code.lanes
        factor = self.options.reciprocal(code.load(acc, FLOAT32, 0, width))
        code.store(factor, acc)
        greatest = Variable(code.number(0, INT32, width))
        for row in code.range(1, rows + 1):
            place = acc + row * (4 * width)
            result = code.load(place, FLOAT32, 0, width) * factor
            code.store(result, place)
            greatest.value = greatest.value.at_least(abs(result).bits(INT32))
        needs_repair = is_finite(factor) & ~is_finite(greatest.value.bits(FLOAT32))
        code.store(across_lanes(needs_repair.astype(INT32), Num.__or__).astype(INT64), flag)


class RowPrefetch(Microkernel):
    """A prefetch of rows that lie too far apart for the hardware prefetcher."""

    def emit(self, code: Code, origin: Num, rows: Num, stride: Num, length: Num) -> None:
        for row in code.range(0, rows):
            for offset in code.range(0, length, 64):
                code.prefetch(origin + row * stride, offset)


class BackwardPreprocess(Microkernel):
    """The microkernel that fills a query block's state, whose first two rows are given.

    `y` and `dy` are [size, queries]. The gradients of any sinks are stored at `dsinks`.
    """

    sinks: OperandLayout
    options: ScoreOptions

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
            delta = Variable(code.number(0, FLOAT32, lanes))
            greatest = Variable(code.number(0, INT32, lanes))
            for at in code.range(4 * start, size * pitch, pitch):
                grad = code.load(dy, FLOAT32, at, lanes)
                delta.value = grad.fma(code.load(y, FLOAT32, at, lanes), delta.value)
                greatest.value = greatest.value.at_least(abs(grad).bits(INT32))
            row_max = code.load(rows, FLOAT32, _MAXIMA * pitch, lanes)
            factor = code.load(rows, FLOAT32, _FACTORS * pitch, lanes)
            passes = ~factor.equals(0) & (is_finite(factor) | (greatest.value > 0))
            code.store(delta.value, rows, _DELTAS * pitch)
            code.store(used.masked(passes, False).astype(INT32), rows, _PASSES * pitch)
            if self.options.has_ranges:
                is_dy_finite = is_finite(greatest.value.bits(FLOAT32))
                code.store(where(is_dy_finite, factor, math.nan), rows, _FACTORS * pitch)
            if self.options.has_sinks:
                p = weight(_load_panel(Row(code, self.sinks, sinks, pitch), used), row_max) * factor
                used.store(where(passes, -p * delta.value, 0), dsinks)


class SoftmaxGradient(Microkernel):
    """The softmax's backward pass, in place on two blocks of [keys, queries].

    `k @ qᵀ` becomes the weights, and their gradients become those of `k @ qᵀ`. The masks come as
    for `OnlineSoftmax`. `dmask` has a row for each key, and receives the gradients of the scores
    "by query", or accumulates their sum "by key".
    """

    layouts: tuple[OperandLayout, ...]
    options: ScoreOptions
    mask_gradient: MaskGradient

    def emit(
        self,
        code: Code,
        origins: Num,
        key_strides: Num,
        query_strides: Num,
        scalars: Num,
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
        lanes, options, score_mod = code.lanes, self.options, ScoreMod(code, self.options, scalars)
        masks = Block(code, self.layouts, origins, key_strides, query_strides)
        for start in code.range(0, queries, lanes):
            used, rows = Span(code, start, lanes, queries - start), state + 4 * start
            starts, ends = (code.load(ranges, INT32, i * pitch + 4 * start, lanes) for i in (0, 1))
            passes = code.load(rows, INT32, _PASSES * pitch, lanes)
            row_max, factor, delta = (
                code.load(rows, FLOAT32, i * pitch, lanes) for i in (_MAXIMA, _FACTORS, _DELTAS)
            )
            for key in code.range(0, keys):
                at, index = key * pitch + 4 * start, (first_key + key).astype(INT32)
                is_read = (starts <= index) & (ends > index) | (not options.has_ranges)
                mask, visible = (_load_panel(row, used) for row in masks.row(key))
                qk = code.load(weights, FLOAT32, at, lanes)
                p = options.without_nan(weight(score_mod(qk, mask, visible), row_max)) * factor
                dscore = where(passes > 0, p * (code.load(grads, FLOAT32, at, lanes) - delta), 0)
                code.store(where(is_read, p, 0), weights, at)
                code.store(where(is_read, score_mod.gradient(dscore, qk, visible), 0), grads, at)
                if self.mask_gradient == "by query":
                    used.store(where(is_read, dscore, 0), dmask + key * dmask_pitch)
                elif self.mask_gradient == "by key":
                    total = across_lanes(where(is_read, dscore, 0), operator.add)
                    code.store(code.load(dmask, FLOAT32, 4 * key) + total, dmask, 4 * key)


class InPlaceAdd(BlockMicrokernel):
    layouts: tuple[OperandLayout, ...] = (OperandLayout(FLOAT32, "adjacent"),) * 2

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            y, x = block.row(index)
            for span in code.spans(columns):
                y[span] = y[span] + x[span]
