"""Sums, maxima and minima of the rows or of the columns of a block.

Sums are taken in float64, as in the definitions. So the mean of equal numbers is that number.
"""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Literal, TypeAlias

import numpy as np

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, maximum, minimum, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, Row
from interp.backends.cpu.reduce.lines import (
    Combine,
    LineMicrokernel,
    extremes,
    line_lanes,
    wide_sums,
)
from interp.ir.dtypes import FLOAT32, FLOAT64

Kind: TypeAlias = Literal["sum", "max", "min"]
_COMBINE: dict[Kind, tuple[Combine, float]] = {
    "sum": (operator.add, 0),
    "max": (maximum, -math.inf),
    "min": (minimum, math.inf),
}
STREAMS = 4
"""Rows from this many parts of a block are read side by side. Memory serves one stream slower."""
ACROSS_COLUMNS = 4096
"""As many as make a stream long enough, with totals that stay in the cache."""
_STREAM_BYTES = 4 * ACROSS_COLUMNS
"""Rows this far apart are streams of their own, which memory serves best if they are neighbours."""


@dataclass(frozen=True)
class ReduceAlong(BlockMicrokernel):
    """Each row is a line. A third operand divides the result."""

    kind: Kind

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        part = (rows + (STREAMS - 1)) / STREAMS
        for top in code.range(0, part):
            band = [block.row((top + part * i).at_most(rows - 1)) for i in range(STREAMS)]
            totals = self._totals(code, columns, [x for _, x, *_ in band])
            for (y, _, *divisor), total in zip(band, totals, strict=True):
                y.fill((total / divisor[0].first() if divisor else total).astype(y.layout.dtype))

    def _totals(self, code: Code, count: Num, lines: list[Row]) -> list[Num]:
        def read(span: Span) -> list[Num]:
            return [line[span] for line in lines]

        if self.kind == "sum":
            return wide_sums(code, count, read, len(lines))
        return extremes(code, count, read, *_COMBINE[self.kind], len(lines))


@dataclass(frozen=True)
class ReduceAcross(BlockMicrokernel):
    """As `ReduceAlong`, but each column is a line. Memory is still read along the rows."""

    kind: Kind

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        combine, neutral = _COMBINE[self.kind]
        dtype = FLOAT64 if self.kind == "sum" else FLOAT32
        memory, (y, _, *divisor) = code.stack(ACROSS_COLUMNS * dtype.itemsize), block.row(0)
        are_apart = abs(block.row_strides[1]) >= _STREAM_BYTES
        for left in code.range(0, columns, ACROSS_COLUMNS):
            right, totals = columns.at_most(left + ACROSS_COLUMNS), memory - left * dtype.itemsize
            spans = partial(code.spans, right, line_lanes(code), left)
            for span in spans():
                _whole(span).store(code.number(neutral, dtype), totals)
            done = code.number(0)
            for streams in (2 * STREAMS, STREAMS, 1):
                part = (rows - done) / streams
                step, gap = where(are_apart, streams, part.like(1)), where(are_apart, 1, part)
                for turn in code.range(0, part):
                    band = [block.row(done + turn * step + gap * i)[1] for i in range(streams)]
                    for span in spans():
                        new = reduce(combine, (row[span].astype(dtype) for row in band))
                        _whole(span).store(combine(_whole(span).load(totals, dtype), new), totals)
                done += part * streams
            for span in spans():
                total = _whole(span).load(totals, dtype)
                y[span] = (total / divisor[0].first() if divisor else total).astype(y.layout.dtype)


def _whole(span: Span) -> Span:
    return replace(span, count=None)


@dataclass(frozen=True)
class ReduceIntegers(LineMicrokernel):
    """For the masks and lengths that models count. A sum wraps around."""

    kind: Kind

    def line(self, code: Code, count: Num, y: Row, x: Row) -> None:
        (combine, _), limits = _COMBINE[self.kind], np.iinfo(x.layout.dtype)
        neutral = {"sum": 0, "max": limits.min, "min": limits.max}[self.kind]
        total = Variable(code.number(neutral, x.layout.dtype, code.lanes))
        for span in code.spans(count):
            total.value = combine(total.value, span.masked(x[span], neutral))
        y.fill(across_lanes(total.value, combine))
