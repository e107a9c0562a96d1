"""The microkernels of decoding, whose vectors run along the keys and the values.

Each takes a tile of a few *rows*: one query's heads that share their keys. Their scores are
[rows, BLOCK_KEYS]. A row's *partial* is its softmax over some keys, not yet normalised: a header,
and then the accumulators of the weighted values. Sums across blocks are float64, so that they
neither drift nor overflow.
"""

import math
import operator

from interp.backends.cpu.attention import softmax
from interp.backends.cpu.attention.softmax import (
    ScoreMod,
    ScoreOptions,
    is_finite,
    load_upcast,
    weight,
)
from interp.backends.cpu.codegen.emit import (
    Code,
    Microkernel,
    Span,
    Variable,
    across_lanes,
    any_lane,
)
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.block import Block, OperandLayout
from interp.backends.cpu.target import Level
from interp.ir.dtypes import FLOAT32, FLOAT64, DType

BLOCK_KEYS = 64
SCORE_PITCH = 4 * BLOCK_KEYS
MAXIMUM, _RESCALE, _SUM, HEADER_BYTES = 0, 4, 8, 64
"""The offsets in a partial: the running maximum and the last rescale as float32, and the sum."""
_TILE = 4
"""The keys of a tile of `KeyDots`, and the vectors of one of `ValueSums`."""


def max_rows(level: Level) -> int:
    """Return the most rows whose accumulators and operands fit the level's registers."""
    return 4 if level.tile_vectors >= 4 else 3


def _prefetch(span: Span, row: Num, dtype: DType) -> None:
    for offset in range(0, span.lanes * dtype.itemsize, 64):
        span.code.prefetch(row, span.start * dtype.itemsize + offset)


class KeyDots(Microkernel):
    """`q @ kᵀ` for a block of keys. Beside each load, it prefetches what lies `ahead` bytes on."""

    rows: int
    dtype: DType

    def emit(
        self,
        code: Code,
        q: Num,
        q_pitch: Num,
        k: Num,
        k_pitch: Num,
        keys: Num,
        size: Num,
        scores: Num,
        ahead: Num,
    ) -> None:
        for first in code.range(0, keys, _TILE):
            sources = [k + (first + i).at_most(keys - 1) * k_pitch for i in range(_TILE)]
            accs = [_zeros(code, _TILE, code.lanes) for _ in range(self.rows)]
            for span in code.spans(size):
                queries = [span.load(q + row * q_pitch, FLOAT32) for row in range(self.rows)]
                for i, source in enumerate(sources):
                    key = load_upcast(span, source, self.dtype)
                    _prefetch(span, source + ahead, self.dtype)
                    for query, own in zip(queries, accs, strict=True):
                        own[i].value = key.fma(query, own[i].value)
            for row, own in enumerate(accs):
                dots = _lane_sums(*(acc.value for acc in own))
                code.store(dots, scores, first * 4 + row * SCORE_PITCH)


def _zeros(code: Code, count: int, lanes: int) -> list[Variable]:
    return [Variable(code.number(0, FLOAT32, lanes)) for _ in range(count)]


def _lane_sums(a: Num, b: Num, c: Num, d: Num) -> Num:
    """Return the sums of four vectors' lanes, as one vector. Shuffles within 128 bits are cheap."""
    lanes = a.lanes

    def fold(x: Num, y: Num, picks: tuple[int, ...]) -> Num:
        low = [base + pick for base in range(0, lanes, 4) for pick in picks]
        return x.shuffle(y, low) + x.shuffle(y, [pick + 2 for pick in low])

    zipped = 0, lanes, 1, lanes + 1
    sums = fold(fold(a, b, zipped), fold(c, d, zipped), (0, 1, lanes, lanes + 1))
    while (half := sums.lanes // 2) >= 4:
        sums = sums.shuffle(sums, [*range(half)]) + sums.shuffle(sums, [*range(half, 2 * half)])
    return sums


class BlockSoftmax(Microkernel):
    """One step of the online softmax, which turns a block of `q @ kᵀ` into weights, in place.

    It updates the partials' headers. MASK and VISIBLE come as a `Block`.
    """

    opt_level = 1
    layouts: tuple[OperandLayout, ...]
    options: ScoreOptions

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        key_strides: Num,
        scalars: Num,
        rows: Num,
        keys: Num,
        scores: Num,
        partials: Num,
        pitch: Num,
    ) -> None:
        masks = Block(code, self.layouts, origins, row_strides, key_strides)
        score_mod = ScoreMod(code, self.options, scalars)
        for row in code.range(0, rows):
            own, partial = scores + row * SCORE_PITCH, partials + row * pitch
            mask, visible = masks.row(row)
            old_max = code.load(partial, FLOAT32, MAXIMUM)
            highest = Variable(old_max.splat(code.lanes))
            for span in code.spans(keys):
                score = score_mod(span.load(own, FLOAT32), mask[span], visible[span])
                score = span.masked(score, -math.inf)
                code.store(score, own, span.start * 4)
                highest.value = highest.value.at_least(score)
            row_max = softmax.next_max(old_max, across_lanes(highest.value, Num.at_least))
            row_sum = Variable(code.number(0, FLOAT32, code.lanes))
            for at in code.range(0, keys * 4, 4 * code.lanes):
                weights = weight(code.load(own, FLOAT32, at, code.lanes), row_max)
                code.store(self.options.without_nan(weights), own, at)
                row_sum.value += weights
            rescale = self.options.rescale(old_max, row_max)
            added = across_lanes(row_sum.value, operator.add).astype(FLOAT64)
            old_sum = code.load(partial, FLOAT64, _SUM)
            code.store(old_sum.fma(rescale.astype(FLOAT64), added), partial, _SUM)
            code.store(row_max, partial, MAXIMUM)
            code.store(rescale, partial, _RESCALE)


class ValueSums(Microkernel):
    """`weights @ v` for a block of keys, added to the rescaled partials. It prefetches alike."""

    rows: int
    dtype: DType

    def emit(
        self,
        code: Code,
        weights: Num,
        v: Num,
        v_pitch: Num,
        keys: Num,
        size: Num,
        partials: Num,
        pitch: Num,
        sums: Num,
        ahead: Num,
    ) -> None:
        """`sums` is room for the block's own sums, in rows `pitch` bytes apart."""
        for span in code.wide_spans(size, _TILE):
            accs = _zeros(code, self.rows, span.lanes)
            for key in code.range(0, keys):
                values = load_upcast(span, v + key * v_pitch, self.dtype)
                _prefetch(span, v + key * v_pitch + ahead, self.dtype)
                for row, acc in enumerate(accs):
                    share = code.load(weights, FLOAT32, key * 4 + row * SCORE_PITCH)
                    acc.value = values.fma(share, acc.value)
            for row, acc in enumerate(accs):
                code.store(acc.value, sums + row * pitch, span.start * 4)

        for index in code.range(0, self.rows):
            partial = partials + index * pitch
            rescale = code.load(partial, FLOAT32, _RESCALE).astype(FLOAT64)
            for start in code.range(0, size, code.lanes):
                fast = code.load(sums + index * pitch, FLOAT32, start * 4, code.lanes)
                added = Variable(fast.astype(FLOAT64))
                with code.when(any_lane(~is_finite(fast))):  # It may only have overflowed.
                    span = Span(code, start, code.lanes, size - start)
                    wide = self._in_float64(span, weights + index * SCORE_PITCH, v, v_pitch, keys)
                    added.value = where(is_finite(fast), added.value, wide)
                place = partial + HEADER_BYTES + start * 8
                old = code.load(place, FLOAT64, 0, code.lanes)
                code.store(old.fma(rescale, added.value), place)

    def _in_float64(self, span: Span, weights: Num, v: Num, v_pitch: Num, keys: Num) -> Num:
        code = span.code
        acc = Variable(code.number(0, FLOAT64, span.lanes))
        for key in code.range(0, keys):
            values = load_upcast(span, v + key * v_pitch, self.dtype).astype(FLOAT64)
            acc.value = values.fma(code.load(weights, FLOAT32, key * 4).astype(FLOAT64), acc.value)
        return acc.value


class PartialMerge(Microkernel):
    """A row's result, from its partials over the splits of its keys and from any sink."""

    opt_level = 1
    options: ScoreOptions

    def emit(
        self, code: Code, y: Num, size: Num, partials: Num, splits: Num, pitch: Num, sink: Num
    ) -> None:
        """`sink` is the address of the row's sink, or 0 if it has none."""
        end, row_max = partials + splits * pitch, Variable(code.load(partials, FLOAT32, MAXIMUM))
        for partial in code.range(partials + pitch, end, pitch):
            row_max.value = row_max.value.at_least(code.load(partial, FLOAT32, MAXIMUM))
        row_sum = Variable(code.number(0, FLOAT64))
        with code.when(sink > 0):
            row_max.value = row_max.value.at_least(code.load(sink, FLOAT32))
            row_sum.value = weight(code.load(sink, FLOAT32), row_max.value).astype(FLOAT64)
        for partial in code.range(partials, end, pitch):
            rescale = self.options.rescale(code.load(partial, FLOAT32, MAXIMUM), row_max.value)
            code.store(rescale, partial, _RESCALE)
            own_sum = code.load(partial, FLOAT64, _SUM)
            row_sum.value = own_sum.fma(rescale.astype(FLOAT64), row_sum.value)
        factor = self.options.reciprocal(row_sum.value)
        for span in code.spans(size):
            acc = Variable(code.number(0, FLOAT64, span.lanes))
            for partial in code.range(partials, end, pitch):
                own = code.load(partial + HEADER_BYTES, FLOAT64, span.start * 8, span.lanes)
                rescale = code.load(partial, FLOAT32, _RESCALE)
                acc.value = own.fma(rescale.astype(FLOAT64), acc.value)
            span.store((acc.value * factor).astype(FLOAT32), y)
