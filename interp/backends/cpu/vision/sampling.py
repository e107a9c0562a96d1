"""Weighted sums of the elements that a table picks."""

import math
from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Microkernel, Variable
from interp.backends.cpu.codegen.numbers import Num, maximum, where
from interp.backends.cpu.indexing.ordered import column_spans
from interp.ir.dtypes import FLOAT32, FLOAT64


@dataclass(frozen=True)
class PoolSamples(Microkernel):
    """All channels of a bin, from the taps that it has down the image and across it.

    With `has_zero`, there is also a sample that is 0.
    """

    averages: bool

    def emit(
        self,
        code: Code,
        result: Num,
        image: Num,
        channels: Num,
        down: Num,
        rows: Num,
        across: Num,
        columns: Num,
        has_zero: Num,
    ) -> None:
        def tap(taps: Num, index: Num) -> tuple[Num, Num]:
            weight = code.load(taps, FLOAT64, index * 16 + 8).astype(FLOAT32)
            return code.word(taps, index * 2), weight

        zero = code.number(0, FLOAT32)
        neutral = zero if self.averages else where(has_zero > 0, zero, -math.inf)
        for span in code.spans(channels, 4 * code.lanes):
            total = Variable(neutral.splat(span.lanes))
            for row in code.range(0, rows):
                line, row_weight = tap(down, row)
                part = Variable(zero.splat(span.lanes))
                for column in code.range(0, columns):
                    offset, column_weight = tap(across, column)
                    x = span.load(image + line + offset, FLOAT32)
                    weight = row_weight * column_weight
                    if self.averages:
                        part.value = x.fma(weight, part.value)
                    else:
                        total.value = maximum(total.value, x * weight)
                if self.averages:
                    total.value += part.value
            span.store(total.value, result)


@dataclass(frozen=True)
class Resample(Microkernel):
    """Each row of the result is a blend of `taps` rows of the source, which are as far apart.

    It is called like a block microkernel of the result, the source's first row, and the indices and
    weights of each row's taps.
    """

    taps: int
    has_one_column: bool

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        result, source, indices, weights = (code.word(origins, i) for i in range(4))
        pitch = code.word(row_strides, 0)
        for row in code.range(0, rows):
            taps = [row * self.taps + tap for tap in range(self.taps)]
            lines = [source + code.word(indices, tap) * pitch for tap in taps]
            shares = [code.load(weights, FLOAT32, tap * 4) for tap in taps]
            spans = column_spans(code, columns, self.has_one_column)
            for span in spans:
                terms = [span.load(x, FLOAT32) * w for x, w in zip(lines, shares, strict=True)]
                span.store(sum(terms[1:], terms[0]), result + row * pitch)
