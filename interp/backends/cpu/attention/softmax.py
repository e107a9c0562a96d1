"""Scores and the online softmax (Milakov and Gimelshein, 2018), as all paths compute them.

Weights are relative to a running maximum of the scores. When that rises, the running sum of the
weights and the accumulators of the weighted values are rescaled.
"""

import math

import numpy as np

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, ir_type, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel, Row
from interp.backends.cpu.elementwise.formula import functions_for
from interp.backends.cpu.elementwise.functions import LOG2_E, exp2_of_negative, tanh
from interp.backends.cpu.reduce.rows import RowMicrokernel, row_max
from interp.ir.dtypes import FLOAT32, INT32, INT64, DType, dtype_name, finite_range
from interp.support.records import Record

INITIAL_MAX = finite_range(FLOAT32)[0]
"""The first running maximum. Being finite, it gives leading keys at -inf a weight of 0, not NaN."""
_MASKED_OUT = 1e30
"""How far below its row's highest a mask leaves a key no weight, for scores within SAFE_SCORE."""
SAFE_SCORE = 2.0**90
_WEIGHT_EXPONENT = 24
"""The power of 2 that scales all weights, so that the least of them are not flushed to zero."""
OVERFLOW_SCALE = 2.0**-58
"""The factor on the values in a second attempt, after an accumulator has overflowed."""


class ScoreOptions(Record):
    """The parts of `DotProductAttention` that a microkernel is compiled for."""

    has_mask: bool = False
    has_visible: bool = False
    has_ranges: bool = False
    has_sinks: bool = False
    has_softcap: bool = False
    score_dtype: DType | None = None
    zero_masked_rows: bool = False
    zero_nan_rows: bool = False

    def without_nan(self, weight: Num) -> Num:
        """Return the weight that a value gets: 0 for NaN, if rows of NaN become zeros."""
        return where(weight.equals(weight), weight, 0) if self.zero_nan_rows else weight

    def rescale(self, old_max: Num, new_max: Num) -> Num:
        """Return the factor on the accumulators when the running maximum rises."""
        return self.without_nan(weight(old_max, new_max) * 2.0**-_WEIGHT_EXPONENT)

    def reciprocal(self, row_sum: Num) -> Num:
        """Return what normalises a row's weights: 0 for a row that becomes zeros."""
        if self.zero_nan_rows:
            return where(row_sum > 0, 1 / row_sum, 0)
        return where(row_sum.equals(0), 0, 1 / row_sum) if self.zero_masked_rows else 1 / row_sum


class ScoreMod:
    """The function from `q @ kᵀ` to scores. `scalars` points at the scale and the soft cap."""

    def __init__(self, code: Code, options: ScoreOptions, scalars: Num) -> None:
        self._code, self._options = code, options
        self._scale, self._softcap = (code.load(scalars, FLOAT32, 4 * i) for i in range(2))

    def __call__(self, qk: Num, mask: Num, visible: Num) -> Num:
        s = self._options
        if not s.has_softcap and s.score_dtype is None:
            qk = where(visible, qk, 0) if s.has_visible else qk
            return qk.fma(self._scale, mask) if s.has_mask else qk * self._scale
        score = self._tanh(qk) * self._softcap if s.has_softcap else self._scaled(qk)
        score = where(visible, score, 0) if s.has_visible else score
        return self._rounded(score + mask) if s.has_mask else score

    def gradient(self, dscore: Num, qk: Num, visible: Num) -> Num:
        if self._options.has_softcap:
            ratio = self._tanh(qk)
            dscore *= 1 - ratio * ratio
        return (where(visible, dscore, 0) if self._options.has_visible else dscore) * self._scale

    def _tanh(self, qk: Num) -> Num:
        return tanh(self._scaled(qk) / self._softcap)

    def _scaled(self, qk: Num) -> Num:
        return self._rounded(self._rounded(qk) * self._scale)

    def _rounded(self, x: Num) -> Num:
        if self._options.score_dtype is None:
            return x
        name = f"RoundTo{dtype_name(self._options.score_dtype).title()}"
        return functions_for(self._code.processor)[name](x)


def weight(score: Num, maximum: Num) -> Num:
    return exp2_of_negative((score - maximum) * LOG2_E, _WEIGHT_EXPONENT)


def next_max(old_max: Num, highest: Num) -> Num:
    """Return the next running maximum. Small rises are ignored: rescaling errors would add up."""
    return where(highest > old_max + 1, highest, old_max)


def is_finite(x: Num) -> Num:
    return abs(x) < math.inf


def load_upcast(span: Span, row: Num, dtype: DType, stride: Num | None = None) -> Num:
    """Load part of a row as float32. It may be stored in 16 bits."""
    if dtype == FLOAT32:
        return span.load(row, dtype, stride)
    upcast = functions_for(span.code.processor)[f"From{dtype_name(dtype).title()}"]
    return upcast(span.load(row, np.dtype(np.uint16), stride))


def key_range(start: Row, end: Row, keys: Num) -> tuple[Num, Num]:
    """Return a query's key range, clamped to the keys that there are."""
    first = start.first().at_least(0).at_most(keys)
    return first, end.first().at_least(first).at_most(keys)


class MaskBounds(RowMicrokernel):
    """A query's key range, with the masked-out keys trimmed off both ends."""

    def emit_row(
        self, code: Code, count: Num, start: Row, end: Row, mask: Row, low: Row, high: Row
    ) -> None:
        offset, stop = key_range(low, high, count)

        def within(span: Span) -> Num:
            return mask[Span(code, span.start + offset, span.lanes, span.count)]

        floor = row_max(code, stop - offset, within) - _MASKED_OUT
        first = Variable(count.astype(INT32).splat(code.lanes))
        last = Variable(code.number(0, INT32, code.lanes))
        iota = Num(code.builder, ir_type(INT32, code.lanes)([*range(code.lanes)]), INT32)
        for span in code.spans(stop, start=offset):
            is_kept = span.masked(~(mask[span] < floor), False)
            index = iota + span.start.astype(INT32)
            first.value = where(is_kept, first.value.at_most(index), first.value)
            last.value = where(is_kept, index + 1, last.value)
        start.fill(across_lanes(first.value, Num.at_most).astype(INT64))
        end.fill(across_lanes(last.value, Num.at_least).astype(INT64))


class AbsMax(BlockMicrokernel):
    """A block's greatest absolute value. Bits are compared, so NaN wins."""

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        dtype, access = self.layouts[1]
        stride = None if access == "adjacent" else block.column_strides[1]
        greatest = Variable(code.number(0, INT32, code.lanes))
        for index in code.range(0, rows):
            row = block.origins[1] + index * block.row_strides[1]
            for span in code.spans(columns):
                x = load_upcast(span, row, dtype, stride)
                greatest.value = greatest.value.at_least(abs(x).bits(INT32))
        block.row(0)[0].fill(across_lanes(greatest.value, Num.at_least))
