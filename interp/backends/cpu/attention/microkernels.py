"""Attention for a panel of queries, which lie along the lanes of the vectors.

Keys and values are read one element at a time, so they need no packing, and heads may have any
size. Each lane has a softmax of its own, so nothing is summed across lanes.

A block's scores are [keys, width]. Its sums are [1 + value size, width], and their first row has
the totals of the weights. A panel has two rows of ranges, which are each query's start and end, a
row of running peaks, and one of the factors by which the latest block shrinks the sums.
"""

import math
from dataclasses import dataclass

from interp.backends.cpu.attention.scores import (
    FIRST_PEAK,
    Scorer,
    Scoring,
    is_finite,
    raised,
    rescaling,
    weight,
)
from interp.backends.cpu.codegen.emit import Code, Microkernel, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, OperandLayout, Row
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64

_LOW_TILE = 4
_CHAINS = 4


@dataclass(frozen=True)
class StridedTiles(Microkernel):
    """`sums = matrix @ panel`, or `sums += matrix @ panel` if it `adds`. Pitches are in bytes."""

    vectors: int
    adds: bool = False

    def emit(
        self,
        code: Code,
        matrix: Num,
        rows: Num,
        row_stride: Num,
        depth: Num,
        depth_stride: Num,
        panel: Num,
        panel_pitch: Num,
        sums: Num,
        sums_pitch: Num,
    ) -> None:
        width = self.vectors * code.lanes

        def tile(indices: list[Num]) -> None:
            totals = [Variable(code.number(0, FLOAT32, width)) for _ in indices]
            sources = [matrix + index * row_stride for index in indices]
            for k in code.range(0, depth):  # Unrolled, it would run out of address registers.
                right = code.load(panel, FLOAT32, k * panel_pitch, width)
                for source, total in zip(sources, totals, strict=True):
                    left = code.load(source, FLOAT32, k * depth_stride)
                    total.value = right.fma(left, total.value)
            places = [sums + index * sums_pitch for index in indices]
            for total, place in zip(totals, places, strict=True) if self.adds else ():
                total.value += code.load(place, FLOAT32, 0, width)
            for total, place in zip(totals, places, strict=True):
                code.store(total.value, place)

        # Low tiles take the rest, and repeat the last row. Two of them beat a high and a low one.
        high = rows / TILE_ROWS * TILE_ROWS
        is_awkward = (high > 0) & (high < rows) & (rows - high + TILE_ROWS <= 2 * _LOW_TILE)
        high = where(is_awkward, high - TILE_ROWS, high)
        for top in code.range(0, high, TILE_ROWS):
            tile([top + row for row in range(TILE_ROWS)])
        for top in code.range(high, rows, _LOW_TILE):
            tile([(top + row).at_most(rows - 1) for row in range(_LOW_TILE)])


def panel_term(row: Row, used: Span) -> Num:
    """Read a whole panel of a term. Spare lanes become 0: they may hold slow subnormal numbers."""
    whole = Span(used.code, used.start, used.lanes)
    return row[whole] if row.layout.access == "repeated" else used.masked(row[whole], 0)


@dataclass(frozen=True)
class Weighing(Microkernel):
    """Turns a block of products into weights and their totals, and updates the panel's rows.

    The mask, what is visible and the sinks are given as to a block microkernel, with a row for each
    key. They can be read across the whole panel.
    """

    vectors: int
    layouts: tuple[OperandLayout, ...]
    scoring: Scoring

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
        scores: Num,
        totals: Num,
        ranges: Num,
        peaks: Num,
        shrinkage: Num,
        is_first: Num,
    ) -> None:
        width, scoring = self.vectors * code.lanes, self.scoring
        terms = Block(code, self.layouts, origins, key_strides, query_strides)
        scorer, used = Scorer(code, scoring, numbers), Span(code, code.number(0), width, queries)
        starts, ends = (
            code.load(ranges, INT32, row * 4 * width, width) - first_key.astype(INT32)
            for row in range(2)
        )
        old_peak = where(is_first > 0, FIRST_PEAK, code.load(peaks, FLOAT32, 0, width))
        highest = Variable(old_peak)
        for key in code.range(0, keys):
            place, (mask, visible, _) = scores + key * (4 * width), terms.row(key)
            product = code.load(place, FLOAT32, 0, width)
            score = scorer.score(product, panel_term(mask, used), panel_term(visible, used))
            if scoring.has_ranges:
                index = key.astype(INT32)
                score = where((starts <= index) & (ends > index), score, -math.inf)
            code.store(score, place)
            highest.value = highest.value.at_least(score)
        if scoring.has_sinks:
            sinks = panel_term(terms.row(0)[2], used)
            highest.value = highest.value.at_least(sinks)
        peak = raised(old_peak, highest.value)
        total = self._weigh(code, scores, keys, peak)
        if scoring.has_sinks:
            share = where(is_first > 0, weight(sinks, peak), 0)
            total += where(starts < ends, share, 0) if scoring.has_ranges else share
        code.store(total, totals)
        code.store(peak, peaks)
        code.store(scoring.usable(rescaling(old_peak, peak)), shrinkage)

    def _weigh(self, code: Code, scores: Num, keys: Num, peak: Num) -> Num:
        """Returns the total. Several keys at a time hide the latency of the polynomial."""
        width, several = peak.lanes, max(_CHAINS // self.vectors, 1)
        total, whole = Variable(peak.like(0)), keys & -several
        for start, stop, step in ((0, whole, several), (whole, keys, 1)):
            peaks = peak.shuffle(peak, [*range(width)] * step)
            for key in code.range(start, stop, step):
                place = scores + key * (4 * width)
                weights = weight(code.load(place, FLOAT32, 0, step * width), peaks)
                code.store(self.scoring.usable(weights), place)
                for first in range(0, step * width, width):
                    total.value += weights.shuffle(weights, [*range(first, first + width)])
        return total.value


@dataclass(frozen=True)
class Accumulating(Microkernel):
    """Adds a block's sums to the running ones, in float64, so that many blocks do not drift.

    After the last block, the block's own rows receive the whole sums.
    """

    def emit(
        self,
        code: Code,
        sums: Num,
        running: Num,
        shrinkage: Num,
        rows: Num,
        pitch: Num,
        is_first: Num,
        is_last: Num,
    ) -> None:
        lanes, end = code.lanes, rows * pitch
        with code.when(is_first > 0):
            for at in code.range(0, end, 4 * lanes):
                code.store(code.load(sums, FLOAT32, at, lanes).astype(FLOAT64), running, 2 * at)
        for column in code.range(0, where(is_first > 0, 0, pitch), 4 * lanes):
            factor = code.load(shrinkage, FLOAT32, column, lanes).astype(FLOAT64)
            for at in code.range(column, end, pitch):
                added = code.load(sums, FLOAT32, at, lanes).astype(FLOAT64)
                old = code.load(running, FLOAT64, 2 * at, lanes)
                code.store(old.fma(factor, added), running, 2 * at)
        with code.when(is_last > 0):
            for at in code.range(0, end, 4 * lanes):
                code.store(code.load(running, FLOAT64, 2 * at, lanes).astype(FLOAT32), sums, at)


@dataclass(frozen=True)
class Settling(Microkernel):
    """Divides the sums of a panel by its totals, and puts their reciprocals in the totals' place.

    It sets the word `flag` if a query with proper weights has a sum that is not finite.
    """

    vectors: int
    scoring: Scoring

    def emit(self, code: Code, totals: Num, rows: Num, flag: Num) -> None:
        width = self.vectors * code.lanes
        factor = self.scoring.reciprocal(code.load(totals, FLOAT32, 0, width))
        code.store(factor, totals)
        greatest = Variable(code.number(0, INT32, width))
        for row in code.range(1, rows + 1):
            place = totals + row * (4 * width)
            result = code.load(place, FLOAT32, 0, width) * factor
            code.store(result, place)
            greatest.value = greatest.value.at_least(abs(result).bits(INT32))
        is_suspect = is_finite(factor) & ~is_finite(greatest.value.bits(FLOAT32))
        code.store(across_lanes(is_suspect.astype(INT32), Num.__or__).astype(INT64), flag)


@dataclass(frozen=True)
class Prefetching(Microkernel):
    """Of rows that lie too far apart for the processor to see them coming."""

    def emit(self, code: Code, origin: Num, rows: Num, stride: Num, length: Num) -> None:
        for row in code.range(0, rows):
            for offset in code.range(0, length, 64):
                code.prefetch(origin + row * stride, offset)
