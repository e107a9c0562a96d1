"""Attention for one query at a time, as in decoding. Vectors run along the keys and values."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.routines.block import Block, BlockRoutine
from interp.backends.cpu.routines.scores import FIRST_PEAK, Weighting, score, weight
from interp.ir.dtypes import FLOAT32


@dataclass(frozen=True)
class SingleQuery(BlockRoutine):
    """Rows are queries and columns are keys.

    The operands are the result, the queries, the keys and the values, whose elements are the starts
    of adjacent vectors; then the terms of the scores.
    """

    key_size: int
    value_size: int
    weighting: Weighting

    def sweep(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        key_stride, value_stride = block.column_strides[2:4]
        key_parts, value_parts = _parts(code, self.key_size), _parts(code, self.value_size)
        for row in code.range(0, rows):
            y, q, k, v = (block.origins[i] + row * block.row_strides[i] for i in range(4))
            query, terms = [part.load(q, FLOAT32) for part in key_parts], block.row(row)[4:]
            peak = Variable(code.number(FIRST_PEAK, FLOAT32))
            total, *sums = (
                Variable(code.number(0, FLOAT32, code.lanes)) for _ in range(1 + len(value_parts))
            )
            for span in code.spans(columns):
                products = _products(span, query, key_parts, k, key_stride)
                scores = span.masked(score(products, *(term[span] for term in terms)), -math.inf)
                old_peak = peak.value
                peak.value = across_lanes(old_peak.at_least(scores), Num.at_least)
                shrinkage, weights = weight(old_peak, peak.value), weight(scores, peak.value)
                total.value = total.value.times_plus(shrinkage, weights)
                for each in sums:
                    each.value *= self.weighting.usable(shrinkage)
                _mix(span, self.weighting.usable(weights), value_parts, v, value_stride, sums)
            factor = self.weighting.factor(across_lanes(total.value, operator.add))
            for part, each in zip(value_parts, sums, strict=True):
                part.store(each.value * factor, y)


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
        total = a.times_plus(b, total)
    return total


def _mix(
    span: Span, weights: Num, parts: list[Span], values: Num, stride: Num, sums: list[Variable]
) -> None:
    waiting = Variable(weights)
    for lane in span.code.range(0, span.lanes if span.count is None else span.count):
        share, place = waiting.value.lane(0), values + (span.start + lane) * stride
        for part, total in zip(parts, sums, strict=True):
            total.value = part.load(place, FLOAT32).times_plus(share, total.value)
        waiting.value = _shifted(waiting.value, share)


def _shifted(vector: Num, last: Num) -> Num:
    """Without its first lane, and with one more at the end."""
    return vector.shuffle(last.splat(vector.lanes), [*range(1, vector.lanes + 1)])
