"""Attention for a panel of queries, which lie along the lanes of the vectors.

Keys and values are read one element at a time, so they need no packing, and heads may have any
size. Each lane has a softmax of its own, so nothing is summed across lanes.

A panel's scores are [keys, width] and its sums [value size, width]. It also has a row of peaks, one
of totals, and one of the factors by which the latest block of keys shrinks the sums.
"""

from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Routine, Span, Variable
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.routines.block import Block, Row, Slot
from interp.backends.cpu.routines.scores import FIRST_PEAK, Weighting, score, weight
from interp.backends.cpu.target import TILE_ROWS
from interp.ir.dtypes import FLOAT32

_LOW_TILE = 4
_CHAINS = 4


@dataclass(frozen=True)
class StridedTiles(Routine):
    """`sums = matrix @ panel`, plus the old sums times `shrinkage` unless that is 0."""

    vectors: int

    def emit(
        self,
        code: Code,
        matrix: Num,
        rows: Num,
        row_stride: Num,
        depth: Num,
        depth_stride: Num,
        panel: Num,
        sums: Num,
        shrinkage: Num,
    ) -> None:
        width = self.vectors * code.lanes

        def tile(indices: list[Num]) -> None:
            places = [sums + index * (4 * width) for index in indices]
            totals = [Variable(code.number(0, FLOAT32, width)) for _ in indices]
            with code.when(shrinkage > 0):
                factor = code.load(shrinkage, FLOAT32, 0, width)
                for total, place in zip(totals, places, strict=True):
                    total.value = code.load(place, FLOAT32, 0, width) * factor
            sources = [matrix + index * row_stride for index in indices]
            for k in code.range(0, depth):  # Unrolled, it would run out of address registers.
                right = code.load(panel, FLOAT32, k * (4 * width), width)
                for source, total in zip(sources, totals, strict=True):
                    left = code.load(source, FLOAT32, k * depth_stride)
                    total.value = right.times_plus(left, total.value)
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


@dataclass(frozen=True)
class Weighing(Routine):
    """Turns a block of products into weights, and brings the panel's three rows up to date.

    The terms of the scores are given as to a `BlockRoutine`, with a row for each key. They can be
    read across the whole panel.
    """

    vectors: int
    slots: tuple[Slot, ...]
    weighting: Weighting

    def emit(
        self,
        code: Code,
        origins: Num,
        key_strides: Num,
        query_strides: Num,
        keys: Num,
        queries: Num,
        scores: Num,
        peaks: Num,
        totals: Num,
        shrinkage: Num,
        resume: Num,
    ) -> None:
        width = self.vectors * code.lanes
        terms = Block(code, self.slots, origins, key_strides, query_strides)
        whole, used = (Span(code, code.number(0), width, count) for count in (None, queries))
        old_peak, old_total = (
            where(resume > 0, whole.load(row, FLOAT32), first)
            for row, first in ((peaks, FIRST_PEAK), (totals, 0))
        )

        def term(row: Row) -> Num:
            """Spare lanes may hold subnormal numbers, which are slow."""
            return row[whole] if row.slot.access == "repeated" else used.masked(row[whole], 0)

        peak = Variable(old_peak)
        for key in code.range(0, keys):
            place = scores + key * (4 * width)
            value = score(whole.load(place, FLOAT32), *map(term, terms.row(key)))
            whole.store(value, place)
            peak.value = peak.value.at_least(value)
        factor, added = weight(old_peak, peak.value), self._weigh(code, scores, keys, peak.value)
        whole.store(peak.value, peaks)
        whole.store(old_total.times_plus(factor, added), totals)
        whole.store(self.weighting.usable(factor), shrinkage)

    def _weigh(self, code: Code, scores: Num, keys: Num, peak: Num) -> Num:
        """Returns the total. Several keys at a time hide the latency of the polynomial."""
        width, several = peak.lanes, max(_CHAINS // self.vectors, 1)
        total, whole = Variable(peak.like(0)), keys & -several
        for start, stop, step in ((0, whole, several), (whole, keys, 1)):
            peaks = peak.shuffle(peak, [*range(width)] * step)
            for key in code.range(start, stop, step):
                place = scores + key * (4 * width)
                weights = weight(code.load(place, FLOAT32, 0, step * width), peaks)
                code.store(self.weighting.usable(weights), place)
                for first in range(0, step * width, width):
                    total.value += weights.shuffle(weights, [*range(first, first + width)])
        return total.value


@dataclass(frozen=True)
class Settling(Routine):
    """Divides the sums of a panel by its totals."""

    vectors: int
    weighting: Weighting

    def emit(self, code: Code, totals: Num, sums: Num, rows: Num) -> None:
        width = self.vectors * code.lanes
        factor = self.weighting.factor(code.load(totals, FLOAT32, 0, width))
        for row in code.range(0, rows):
            place = sums + row * (4 * width)
            code.store(code.load(place, FLOAT32, 0, width) * factor, place)


@dataclass(frozen=True)
class Prefetching(Routine):
    """Of rows that lie too far apart for the processor to see them coming."""

    def emit(self, code: Code, origin: Num, rows: Num, stride: Num, length: Num) -> None:
        for row in code.range(0, rows):
            for offset in code.range(0, length, 64):
                code.prefetch(origin + row * stride, offset)
