"""Microkernels that combine the elements of a line: softmax and normalisation."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, Row
from interp.backends.cpu.elementwise.functions import LOG2_E, exp2_of_negative, log1p
from interp.ir.dtypes import FLOAT32, FLOAT64, DType

Combine: TypeAlias = Callable[[Num, Num], Num]
_Terms: TypeAlias = Callable[[Span], list[Num]]
_SUMMED_IN_FLOAT32 = 1024
"""Longer lines are summed in pieces of this length, whose sums are added in float64."""
_HEADROOM = 24
"""Softmax scales its weights by 2 to this power, so that subnormal results are not flushed to 0."""
_LEAST_SQUARE = 2.0**-100
"""A smaller mean of squares may have lost terms to underflow."""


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


def wide_sums(code: Code, count: Num, terms: _Terms, how_many: int = 1) -> list[Num]:
    """As `sums`, but in float64 throughout."""
    totals = [Variable(code.number(0, FLOAT64, code.lanes)) for _ in range(how_many)]
    for span in code.spans(count):
        for total, term in zip(totals, terms(span), strict=True):
            total.value += span.masked(term, 0).astype(FLOAT64)
    return [across_lanes(total.value, operator.add) for total in totals]


@dataclass(frozen=True)
class LineMicrokernel(BlockMicrokernel):
    """Each row is a line, which is computed by itself."""

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        for index in code.range(0, rows):
            self.line(code, columns, *block.row(index))

    def line(self, code: Code, count: Num, *rows: Any, **keywords: Any) -> None:
        """It is given a `Row` for each operand."""
        raise NotImplementedError


@dataclass(frozen=True)
class Softmax(LineMicrokernel):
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
class LogSoftmax(LineMicrokernel):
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
class Normalize(LineMicrokernel):
    """LayerNormalization if `centered`, else RMSNormalization.

    A line whose variance overflows, underflows or cancels in float32 is computed in float64.
    """

    centered: bool

    def line(
        self, code: Code, count: Num, y: Row, x: Row, epsilon: Row, scale: Row, *bias: Row
    ) -> None:
        mean, drift, variance = self._moments(code, count, x, FLOAT32)
        square = variance + epsilon.first()
        is_sound = (square >= _LEAST_SQUARE) & (square < math.inf) & (drift * drift <= square)
        with code.when(is_sound):
            root = square.intrinsic("sqrt")
            factor = 1 / root
            for span in code.spans(count):
                deviation = x[span] - mean - drift
                # One Newton step makes the product a quotient: exact wherever a division would be.
                rough = deviation * factor
                z = rough.fma(-root, deviation).fma(factor, rough)
                y[span] = z.fma(scale[span], bias[0][span]) if bias else z * scale[span]
        with code.when(~is_sound):
            mean, drift, variance = self._moments(code, count, x, FLOAT64)
            root = (variance + epsilon.first().astype(FLOAT64)).intrinsic("sqrt")
            for span in code.spans(count):
                z = ((x[span].astype(FLOAT64) - mean - drift) / root).astype(FLOAT32)
                y[span] = z.fma(scale[span], bias[0][span]) if bias else z * scale[span]

    def _moments(self, code: Code, count: Num, x: Row, dtype: DType) -> list[Num]:
        """Return the mean, what rounding left of it, and the variance."""

        def read(span: Span) -> list[Num]:
            return [x[span].astype(dtype)]

        def powers(span: Span) -> list[Num]:
            deviation = read(span)[0] - mean
            return [deviation * deviation, deviation]

        add_up = sums if dtype == FLOAT32 else wide_sums
        size, zero = count.astype(dtype), code.number(0, dtype)
        mean = add_up(code, count, read)[0] / size if self.centered else zero
        square, drift = (total / size for total in add_up(code, count, powers, 2))
        drift = drift if self.centered else zero
        return [mean, drift, (square - drift * drift).at_least(0)]
