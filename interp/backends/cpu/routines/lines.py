"""Routines that combine the elements of a line: reductions, softmax and normalisation."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, maximum, minimum, where
from interp.backends.cpu.routines.block import Block, BlockRoutine, Row
from interp.backends.cpu.routines.functions import LOG2_E, exp2_of_negative, log1p
from interp.ir.dtypes import FLOAT32, FLOAT64

Kind: TypeAlias = Literal["sum", "max", "min"]
_Combine: TypeAlias = Callable[[Num, Num], Num]
_COMBINE: dict[Kind, tuple[_Combine, float]] = {
    "sum": (operator.add, 0),
    "max": (maximum, -math.inf),
    "min": (minimum, math.inf),
}
_SUMMED_IN_FLOAT32 = 4096
"""Longer lines are summed in pieces of this length, whose sums are added in float64."""


def _lanes(code: Code) -> int:
    """Two vectors at a time hide the latency of the running total."""
    return 2 * code.lanes


def extreme(
    code: Code, count: Num, term: Callable[[Span], Num], combine: _Combine, neutral: float
) -> Num:
    best = Variable(code.number(neutral, FLOAT32, _lanes(code)))
    for span in code.spans(count, _lanes(code)):
        best.value = combine(best.value, span.masked(term(span), neutral))
    return across_lanes(best.value, combine)


def _sums(
    code: Code, count: Num, terms: Callable[[Span], list[Num]], how_many: int = 1
) -> list[Num]:
    totals = [Variable(code.number(0, FLOAT64)) for _ in range(how_many)]
    for start in code.range(0, count, _SUMMED_IN_FLOAT32):
        parts = [Variable(code.number(0, FLOAT32, _lanes(code))) for _ in totals]
        for span in code.spans(count.at_most(start + _SUMMED_IN_FLOAT32), _lanes(code), start):
            for part, term in zip(parts, terms(span), strict=True):
                part.value += span.masked(term, 0)
        for total, part in zip(totals, parts, strict=True):
            total.value += across_lanes(part.value, operator.add).astype(FLOAT64)
    return [total.value.astype(FLOAT32) for total in totals]


@dataclass(frozen=True)
class LineRoutine(BlockRoutine):
    """Each row is a line, which is computed by itself."""

    def sweep(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            self.line(code, columns, *block.row(index))

    def line(self, code: Code, count: Num, *rows: Any, **keywords: Any) -> None:
        """It is given a `Row` for each operand."""
        raise NotImplementedError


@dataclass(frozen=True)
class ReduceAlong(LineRoutine):
    """A third operand divides the result."""

    kind: Kind

    def line(self, code: Code, count: Num, y: Row, x: Row, *divisor: Row) -> None:
        if self.kind == "sum":
            (total,) = _sums(code, count, lambda span: [x[span]])
        else:
            total = extreme(code, count, x.__getitem__, *_COMBINE[self.kind])
        y.fill(total / divisor[0].first() if divisor else total)


@dataclass(frozen=True)
class ReduceAcross(BlockRoutine):
    """As `ReduceAlong`, but each column is a line."""

    kind: Kind

    def sweep(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        combine, neutral = _COMBINE[self.kind]
        dtype = FLOAT64 if self.kind == "sum" else FLOAT32
        y, _, *divisor = block.row(0)
        for span in code.spans(columns, _lanes(code)):
            total = Variable(code.number(neutral, dtype, span.lanes))
            for index in code.range(0, rows):
                total.value = combine(total.value, block.row(index)[1][span].astype(dtype))
            result = total.value / divisor[0].first().astype(dtype) if divisor else total.value
            y[span] = result.astype(FLOAT32)


@dataclass(frozen=True)
class Softmax(LineRoutine):
    """Of `x * scale + mask`, where there are such operands."""

    zero_masked_rows: bool = False

    def line(self, code: Code, count: Num, y: Row, x: Row, *scale_and_mask: Row) -> None:
        def score(span: Span) -> Num:
            value = x[span]
            for row, apply in zip(scale_and_mask, (operator.mul, operator.add), strict=False):
                value = apply(value, row[span])
            y[span] = value
            return value

        def weight(span: Span) -> list[Num]:
            y[span] = value = exp2_of_negative((y[span] - peak) * LOG2_E)
            return [value]

        peak = extreme(code, count, score, Num.at_least, -math.inf)
        if self.zero_masked_rows:
            peak = where(peak.equals(-math.inf), 0, peak)
        (total,) = _sums(code, count, weight)
        factor = 1 / total.at_least(1)  # The peak's own weight is 1, so only an empty sum is less.
        for span in code.spans(count):
            y[span] = y[span] * factor


@dataclass(frozen=True)
class LogSoftmax(LineRoutine):
    """The peak's 1 stays out of the sum, so that a result near 0 keeps its precision."""

    def line(self, code: Code, count: Num, y: Row, x: Row) -> None:
        def weights(span: Span) -> list[Num]:
            below = x[span] - peak
            is_peak = below.equals(0)
            return [where(is_peak, 0, exp2_of_negative(below * LOG2_E)), is_peak.astype(FLOAT32)]

        peak = extreme(code, count, x.__getitem__, Num.at_least, -math.inf)
        others, peaks = _sums(code, count, weights, 2)
        offset = log1p(others + (peaks - 1))
        for span in code.spans(count):
            y[span] = x[span] - peak - offset


@dataclass(frozen=True)
class Normalize(LineRoutine):
    """LayerNormalization if `centered`, else RMSNormalization."""

    centered: bool

    def line(
        self, code: Code, count: Num, y: Row, x: Row, epsilon: Row, scale: Row, *bias: Row
    ) -> None:
        def moments(span: Span) -> list[Num]:
            deviation = x[span] - mean
            return [deviation * deviation, deviation]

        share = 1 / count.astype(FLOAT32)
        zero = code.number(0, FLOAT32)
        mean = _sums(code, count, lambda span: [x[span]])[0] * share if self.centered else zero
        square, drift = (total * share for total in _sums(code, count, moments, 2))
        drift = drift if self.centered else zero  # What rounding left of the mean.
        factor = 1 / ((square - drift * drift).at_least(0) + epsilon.first()).intrinsic("sqrt")
        for span in code.spans(count):
            value = (x[span] - mean - drift) * factor
            y[span] = value.times_plus(scale[span], bias[0][span]) if bias else value * scale[span]
