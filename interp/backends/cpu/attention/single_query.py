"""Attention for one query at a time, as in decoding. Vectors run along the keys and values."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

from interp.backends.cpu.attention.scores import (
    FIRST_PEAK,
    OVERFLOW_UNIT,
    Scorer,
    Scoring,
    is_finite,
    key_range,
    raised,
    rescaling,
    weight,
)
from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, BlockMicrokernel
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType

_BLOCK_KEYS = 128
"""So many keys are summed in float32. The sums of such blocks are added in float64."""


@dataclass(frozen=True)
class SingleQuery(BlockMicrokernel):
    """Rows are queries and columns are keys.

    The first operands are the result, the queries, the keys and the values, whose elements are the
    starts of adjacent vectors. Then come the starts, the ends, the mask, what is visible, the sinks
    and the numbers of a `Scorer`.
    """

    key_size: int
    value_size: int
    scoring: Scoring

    def emit_block(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        """Results that are not finite are computed a second time, in case a sum overflowed."""
        parts = _parts(code, self.value_size)
        for row in code.range(0, rows):
            y = block.origins[0] + row * block.row_strides[0]
            is_suspect = Variable(code.number(True, BOOL))
            for attempt in code.range(0, 2):
                with code.when(is_suspect.value):
                    unit = where(attempt > 0, OVERFLOW_UNIT, code.number(1, FLOAT32))
                    total, *sums = self._sums(code, block, row, columns, unit)
                    factor = self.scoring.reciprocal(across_lanes(total, operator.add))
                    factor *= where(attempt > 0, 1 / OVERFLOW_UNIT, unit)
                    results = [each * factor for each in sums]
                    for part, result in zip(parts, results, strict=True):
                        old = part.load(y, FLOAT32)
                        stays = (is_finite(old) | ~result.equals(result)) & (attempt > 0)
                        part.store(where(stays, old, result), y)
                    are_finite = reduce(operator.and_, map(is_finite, results)).astype(INT32)
                    is_suspect.value = across_lanes(are_finite, operator.and_).equals(0)

    def _sums(self, code: Code, block: Block, row: Num, columns: Num, unit: Num) -> list[Num]:
        """Return the lanes of the total weight, and the weighted sums of values times `unit`."""
        scoring, (key_stride, value_stride) = self.scoring, block.column_strides[2:4]
        key_parts, value_parts = _parts(code, self.key_size), _parts(code, self.value_size)
        q, k, v = (block.origins[i] + row * block.row_strides[i] for i in range(1, 4))
        starts, ends, mask, visible, sinks, _ = block.row(row)[4:]
        scorer = Scorer(code, scoring, block.origins[-1])
        query = [part.load(q, FLOAT32) for part in key_parts]
        first, last = key_range(starts, ends, columns)
        peak = Variable(code.number(FIRST_PEAK, FLOAT32))
        total, *sums = _zeros(code, FLOAT32, 1 + len(value_parts))
        if scoring.has_sinks:
            peak.value = peak.value.at_least(sinks.first())
            total.value = where(first < last, weight(sinks.first(), peak.value), 0) / code.lanes
        is_long, running = last - first > _BLOCK_KEYS, _zeros(code, FLOAT64, 1 + len(sums))
        for start in code.range(first, last, _BLOCK_KEYS):
            block_peak = peak.value
            for span in code.spans(last.at_most(start + _BLOCK_KEYS), start=start):
                products = _products(span, query, key_parts, k, key_stride)
                scores = span.masked(scorer.score(products, mask[span], visible[span]), -math.inf)
                old_peak = peak.value
                new_peak = raised(old_peak, across_lanes(old_peak.at_least(scores), Num.at_least))
                with code.when(new_peak > old_peak):
                    peak.value, shrinkage = new_peak, scoring.usable(rescaling(old_peak, new_peak))
                    for each in (total, *sums):
                        each.value *= shrinkage
                weights = weight(scores, peak.value)
                total.value += weights
                _mix(span, scoring.usable(weights) * unit, value_parts, v, value_stride, sums)
            with code.when(is_long):
                shrinkage = scoring.usable(rescaling(block_peak, peak.value)).astype(FLOAT64)
                for whole, part in zip(running, (total, *sums), strict=True):
                    whole.value = whole.value.fma(shrinkage, part.value.astype(FLOAT64))
                    part.value = where(start + _BLOCK_KEYS < last, 0, whole.value.astype(FLOAT32))
        return [each.value for each in (total, *sums)]


def _zeros(code: Code, dtype: DType, count: int) -> list[Variable]:
    return [Variable(code.number(0, dtype, code.lanes)) for _ in range(count)]


def _parts(code: Code, size: int) -> list[Span]:
    """The vectors of a row."""
    return [
        Span(code, code.number(start), code.lanes, code.number(left) if left < code.lanes else None)
        for start, left in ((start, size - start) for start in range(0, size, code.lanes))
    ]


def _products(span: Span, query: list[Num], parts: list[Span], keys: Num, stride: Num) -> Num:
    """Of the query and each key of the span. Spare lanes repeat the last key."""
    code = span.code
    products = Variable(code.number(0, FLOAT32, span.lanes))
    for lane in code.range(0, span.lanes):
        index = span.start + (lane if span.count is None else lane.at_most(span.count - 1))
        key = [part.load(keys + index * stride, FLOAT32) for part in parts]
        halves = [_dot(query[side::2], key[side::2]) for side in range(min(len(parts), 2))]
        product = across_lanes(reduce(operator.add, halves), operator.add)
        products.value = _shifted(products.value, product)
    return products.value


def _dot(left: list[Num], right: list[Num]) -> Num:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = a.fma(b, total)
    return total


def _mix(
    span: Span, weights: Num, parts: list[Span], values: Num, stride: Num, sums: list[Variable]
) -> None:
    waiting = Variable(weights)
    for lane in span.code.range(0, span.lanes if span.count is None else span.count):
        share, place = waiting.value.lane(0), values + (span.start + lane) * stride
        for part, total in zip(parts, sums, strict=True):
            total.value = part.load(place, FLOAT32).fma(share, total.value)
        waiting.value = _shifted(waiting.value, share)


def _shifted(vector: Num, last: Num) -> Num:
    """Without its first lane, and with one more at the end."""
    return vector.shuffle(last.splat(vector.lanes), [*range(1, vector.lanes + 1)])
