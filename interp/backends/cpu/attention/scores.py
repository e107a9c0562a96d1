"""The online softmax of attention, taken over a few keys at a time (Milakov and Gimelshein, 2018).

Weights are relative to a running peak of the scores. When that rises, the sums so far shrink.
"""

import math
from dataclasses import dataclass

import numpy as np

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise import halves
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, Row
from interp.backends.cpu.elementwise.functions import LOG2_E, exp2_of_negative, tanh
from interp.backends.cpu.reduce.rows import RowMicrokernel, row_max
from interp.ir.dtypes import FLOAT32, INT32, INT64, DType, dtype_name

FIRST_PEAK = float(np.finfo(FLOAT32).min)
"""It is finite, so that keys which are masked by -inf have no weight before any other is seen."""
_HIDDEN = 1e30
"""A key whose mask is this far below its row's highest has no weight, if scores are moderate."""
MODERATE_SCORE = 2.0**90
_LIFT = 24
"""Weights are 2 to this power times as large, which keeps the least of them from being flushed."""
OVERFLOW_UNIT = 2.0**-58
"""Sums that overflow before they are divided by the total are taken again, times this."""


@dataclass(frozen=True)
class Scoring:
    """Which parts of `DotProductAttention` a microkernel is compiled for."""

    has_mask: bool
    has_visible: bool
    has_ranges: bool
    has_sinks: bool
    has_softcap: bool
    score_dtype: DType | None
    zero_masked_rows: bool
    zero_nan_rows: bool

    def usable(self, weight: Num) -> Num:
        """Return the weight that a value gets: 0 for NaN, if rows of NaN become zeros."""
        return where(weight.equals(weight), weight, 0) if self.zero_nan_rows else weight

    def reciprocal(self, total: Num) -> Num:
        """Return what normalises a row's weights: 0 for a row that becomes zeros."""
        if self.zero_nan_rows:
            return where(total > 0, 1 / total, 0)
        return where(total.equals(0), 0, 1 / total) if self.zero_masked_rows else 1 / total


class Scorer:
    """Turns products into scores. `numbers` is the address of the scale and the soft cap."""

    def __init__(self, code: Code, scoring: Scoring, numbers: Num) -> None:
        self._code, self._scoring = code, scoring
        self._scale, self._softcap = (code.load(numbers, FLOAT32, 4 * i) for i in range(2))

    def score(self, product: Num, mask: Num, visible: Num) -> Num:
        s = self._scoring
        if not s.has_softcap and s.score_dtype is None:
            product = where(visible, product, 0) if s.has_visible else product
            return product.fma(self._scale, mask) if s.has_mask else product * self._scale
        score = self._tanh(product) * self._softcap if s.has_softcap else self._scaled(product)
        score = where(visible, score, 0) if s.has_visible else score
        return self._rounded(score + mask) if s.has_mask else score

    def pull_back(self, dscore: Num, product: Num, visible: Num) -> Num:
        """Return the gradient of a product, from that of its score."""
        if self._scoring.has_softcap:
            ratio = self._tanh(product)
            dscore *= 1 - ratio * ratio
        return (where(visible, dscore, 0) if self._scoring.has_visible else dscore) * self._scale

    def _tanh(self, product: Num) -> Num:
        return tanh(self._scaled(product) / self._softcap)

    def _scaled(self, product: Num) -> Num:
        return self._rounded(self._rounded(product) * self._scale)

    def _rounded(self, x: Num) -> Num:
        if self._scoring.score_dtype is None:
            return x
        if dtype_name(self._scoring.score_dtype) == "bfloat16":
            return halves.from_bfloat16(halves.to_bfloat16(x))
        if halves.has_float16_instructions(self._code.processor):
            return halves.extend_float16(halves.truncate_to_float16(x))
        return halves.from_float16(halves.to_float16(x))


def weight(score: Num, peak: Num) -> Num:
    return exp2_of_negative((score - peak) * LOG2_E, _LIFT)


def rescaling(old_peak: Num, peak: Num) -> Num:
    """Return what the weights so far are multiplied by when the peak rises."""
    return weight(old_peak, peak) * 2.0**-_LIFT


def raised(peak: Num, highest: Num) -> Num:
    """Return the next running peak. It ignores small rises, whose rescaling errors would add up."""
    return where(highest > peak + 1, highest, peak)


def is_finite(x: Num) -> Num:
    return abs(x) < math.inf


def key_range(start: Row, end: Row, keys: Num) -> tuple[Num, Num]:
    """Return a query's range, cut to the keys that there are."""
    first = start.first().at_least(0).at_most(keys)
    return first, end.first().at_least(first).at_most(keys)


@dataclass(frozen=True)
class Horizon(RowMicrokernel):
    """Finds the first key of a query's range that its mask does not hide, and the last's end."""

    def emit_row(
        self, code: Code, count: Num, start: Row, end: Row, mask: Row, low: Row, high: Row
    ) -> None:
        offset, stop = key_range(low, high, count)

        def within(span: Span) -> Num:
            return mask[Span(code, span.start + offset, span.lanes, span.count)]

        floor = row_max(code, stop - offset, within) - _HIDDEN
        first = Variable(count.astype(INT32).splat(code.lanes))
        last = Variable(code.number(0, INT32, code.lanes))
        for span in code.spans(stop, start=offset):
            is_seen, index = span.masked(~(mask[span] < floor), False), _indices(span)
            first.value = where(is_seen, first.value.at_most(index), first.value)
            last.value = where(is_seen, index + 1, last.value)
        start.fill(across_lanes(first.value, Num.at_most).astype(INT64))
        end.fill(across_lanes(last.value, Num.at_least).astype(INT64))


def _indices(span: Span) -> Num:
    steps = span.code.number(0, INT32, 2).shuffle(span.code.number(1, INT32, 2), [0, 2])
    while (lanes := steps.lanes) < span.lanes:
        steps = steps.shuffle(steps + lanes, [*range(2 * lanes)])
    return steps + span.start.astype(INT32)


@dataclass(frozen=True)
class Magnitude(BlockMicrokernel):
    """The bits of a block's greatest absolute value. Those of NaN are above all others."""

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        greatest = Variable(code.number(0, INT32, code.lanes))
        for index in code.range(0, rows):
            _, x = block.row(index)
            for span in code.spans(columns):
                greatest.value = greatest.value.at_least(abs(x[span]).bits(INT32))
        block.row(0)[0].fill(across_lanes(greatest.value, Num.at_least))
