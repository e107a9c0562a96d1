"""The softmax of attention, taken over a few keys at a time (Milakov and Gimelshein, 2018).

Weights are relative to the peak of the scores so far. When that rises, the sums so far shrink.
"""

from dataclasses import dataclass

import numpy as np

from interp.backends.cpu.codegen.emit import Code, Span, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.routines.block import Block, BlockRoutine, Row
from interp.backends.cpu.routines.functions import LOG2_E, exp2_of_negative
from interp.backends.cpu.routines.lines import LineRoutine, peak_of
from interp.ir.dtypes import FLOAT32, INT32

FIRST_PEAK = float(np.finfo(FLOAT32).min)
"""It is finite, so that keys which are masked by -inf have no weight before any other is seen."""
_HIDDEN = 1e30
"""A key whose mask is this far below its row's highest has no weight, if the operands are tame."""
TAME_SCALE = 2.0**10


@dataclass(frozen=True)
class Weighting:
    """What becomes of rows without a proper softmax, as `DotProductAttention` defines it."""

    zero_masked_rows: bool
    zero_nan_rows: bool

    def usable(self, weight: Num) -> Num:
        return where(weight.equals(weight), weight, 0) if self.zero_nan_rows else weight

    def factor(self, total: Num) -> Num:
        """The peak's own weight is 1, so only the total of a masked row is less."""
        if self.zero_nan_rows:
            return where(total >= 1, 1 / total, 0)
        return 1 / (total.at_least(1) if self.zero_masked_rows else total)


def score(product: Num, scale: Num, mask: Num | None = None, visible: Num | None = None) -> Num:
    product = product if visible is None else where(visible, product, 0)
    return product * scale if mask is None else product.times_plus(scale, mask)


def weight(value: Num, peak: Num) -> Num:
    return exp2_of_negative((value - peak) * LOG2_E)


@dataclass(frozen=True)
class Horizon(LineRoutine):
    """The first key that a row of a mask does not hide, and the end of the last."""

    def line(self, code: Code, count: Num, start: Row, end: Row, mask: Row) -> None:
        floor = peak_of(code, count, mask.__getitem__) - _HIDDEN
        first = Variable(count.astype(INT32).splat(code.lanes))
        last = Variable(code.number(0, INT32, code.lanes))
        for span in code.spans(count):
            is_seen, index = span.masked(~(mask[span] < floor), False), _indices(span)
            first.value = where(is_seen, first.value.at_most(index), first.value)
            last.value = where(is_seen, index + 1, last.value)
        start.fill(across_lanes(first.value, Num.at_most))
        end.fill(across_lanes(last.value, Num.at_least))


def _indices(span: Span) -> Num:
    steps = span.code.number(0, INT32, 2).shuffle(span.code.number(1, INT32, 2), [0, 2])
    while (lanes := steps.lanes) < span.lanes:
        steps = steps.shuffle(steps + lanes, [*range(2 * lanes)])
    return steps + span.start.astype(INT32)


@dataclass(frozen=True)
class Magnitude(BlockRoutine):
    """The bits of a block's greatest absolute value. Those of NaN are above all others."""

    def sweep(self, code: Code, block: Block, rows: Num, columns: Num) -> None:
        greatest = Variable(code.number(0, INT32, code.lanes))
        for index in code.range(0, rows):
            _, x = block.row(index)
            for span in code.spans(columns):
                greatest.value = greatest.value.at_least(abs(x[span]).bits(INT32))
        block.row(0)[0].fill(across_lanes(greatest.value, Num.at_least))
