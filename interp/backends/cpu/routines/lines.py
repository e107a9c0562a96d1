"""Routines that combine the elements of a line: softmax and normalisation."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.routines.block import Block, BlockRoutine, Row
from interp.backends.cpu.routines.functions import LOG2_E, exp2_of_negative, log1p
from interp.ir.dtypes import FLOAT32, FLOAT64

Combine: TypeAlias = Callable[[Num, Num], Num]
_Terms: TypeAlias = Callable[[Span], list[Num]]
_SUMMED_IN_FLOAT32 = 4096
"""Longer lines are summed in pieces of this length, whose sums are added in float64."""
_GREATEST = (2 - 2.0**-23) * 2.0**127
_HEADROOM = 24
"""Softmax scales its weights by 2 to this power, so that subnormal results are not flushed to 0."""
_OVERFLOW_UNIT = 2.0**-84
"""A line whose squares overflow is measured again times this, after which none can."""


def line_lanes(code: Code) -> int:
    """Two vectors at a time hide the latency of the running total."""
    return 2 * code.lanes


def extremes(
    code: Code, count: Num, terms: _Terms, combine: Combine, neutral: float, how_many: int = 1
) -> list[Num]:
    bests = [Variable(code.number(neutral, FLOAT32, line_lanes(code))) for _ in range(how_many)]
    for span in code.spans(count, line_lanes(code)):
        for best, term in zip(bests, terms(span), strict=True):
            best.value = combine(best.value, span.masked(term, neutral))
    return [across_lanes(best.value, combine) for best in bests]


def peak_of(code: Code, count: Num, term: Callable[[Span], Num]) -> Num:
    """It ignores NaN."""
    return extremes(code, count, lambda span: [term(span)], Num.at_least, -math.inf)[0]


def sums(code: Code, count: Num, terms: _Terms, how_many: int = 1) -> list[Num]:
    totals = [Variable(code.number(0, FLOAT64)) for _ in range(how_many)]
    for start in code.range(0, count, _SUMMED_IN_FLOAT32):
        parts = [Variable(code.number(0, FLOAT32, line_lanes(code))) for _ in totals]
        for span in code.spans(count.at_most(start + _SUMMED_IN_FLOAT32), line_lanes(code), start):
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
class Softmax(LineRoutine):
    def line(self, code: Code, count: Num, y: Row, x: Row) -> None:
        def copied(span: Span) -> Num:
            """A strided line is slow to read twice."""
            y[span] = value = x[span]
            return value

        def weight(span: Span) -> list[Num]:
            y[span] = value = exp2_of_negative((y[span] - peak) * LOG2_E, _HEADROOM)
            return [value]

        peak = peak_of(code, count, copied)
        factor = 1 / sums(code, count, weight)[0]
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

        peak = peak_of(code, count, x.__getitem__)
        others, peaks = sums(code, count, weights, 2)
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
        read, unit = x.__getitem__, Variable(code.number(1, FLOAT32))
        moments = [Variable(each) for each in self._moments(code, count, read)]
        with code.when(~(moments[-1].value < math.inf)):
            unit.value = code.number(_OVERFLOW_UNIT, FLOAT32)
            again = self._moments(code, count, lambda span: x[span] * _OVERFLOW_UNIT)
            for moment, value in zip(moments, again, strict=True):
                moment.value = value
        mean, drift, variance = (moment.value for moment in moments)
        # Beside vast numbers epsilon only matters to a constant line, which it saves from NaN.
        floor = where(unit.value < 1, epsilon.first().at_most(2.0**-126), epsilon.first())
        root = (variance + floor).intrinsic("sqrt")
        factor, finite_root = 1 / root, root.at_most(_GREATEST)
        for span in code.spans(count):
            deviation = x[span].times_plus(unit.value, -mean) - drift
            # One Newton step makes the product a quotient: exact wherever a division would be.
            rough = deviation * factor
            value = rough.times_plus(-finite_root, deviation).times_plus(factor, rough)
            y[span] = value.times_plus(scale[span], bias[0][span]) if bias else value * scale[span]

    def _moments(self, code: Code, count: Num, read: Callable[[Span], Num]) -> list[Num]:
        """The mean, what rounding left of it, and the variance."""

        def powers(span: Span) -> list[Num]:
            deviation = read(span) - mean
            return [deviation * deviation, deviation]

        size, zero = count.astype(FLOAT32), code.number(0, FLOAT32)
        mean = sums(code, count, lambda span: [read(span)])[0] / size if self.centered else zero
        square, drift = (total / size for total in sums(code, count, powers, 2))
        drift = drift if self.centered else zero
        return [mean, drift, (square - drift * drift).at_least(0)]
