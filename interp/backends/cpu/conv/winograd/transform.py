"""Small constant matrices, applied down and across a patch of pixels, for every channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from interp.backends.cpu.codegen.emit import Code, Microkernel
from interp.backends.cpu.codegen.numbers import Num
from interp.ir.dtypes import FLOAT32

Row: TypeAlias = tuple[tuple[int, float], ...]
"""The column and the value of each element that is not 0."""
Stages: TypeAlias = tuple[tuple[Row, ...], ...]
"""Sparse matrices, of which the first is applied first."""


@dataclass(frozen=True)
class Transform(Microkernel):
    """The pixels of the result lie `result_pitch` apart, in row-major order.

    So do those of the source, or with `has_table` it is a table of their addresses, and its pitch
    leads to the next patch, which is prefetched. There is at least a vector of channels, so that
    the last vector can overlap the one before it.
    """

    down: Stages
    across: Stages
    has_table: bool
    slope: float = 1
    """What negative inputs from a table are multiplied by. It is positive, and at most 1."""

    def emit(
        self,
        code: Code,
        result: Num,
        result_pitch: Num,
        source: Num,
        source_pitch: Num,
        channels: Num,
    ) -> None:
        height, width = _inputs(self.down), _inputs(self.across)
        for channel in code.range(0, channels, code.lanes):
            offset = channel.at_most(channels - code.lanes) * 4

            def pixel(index: int, offset: Num = offset) -> Num:
                if self.has_table:
                    code.prefetch(address := code.word(source, index), offset + source_pitch)
                    return leaky(code.load(address, FLOAT32, offset, code.lanes), self.slope)
                return code.load(source + offset, FLOAT32, source_pitch * index, code.lanes)

            columns = [
                _applied(self.down, [pixel(y * width + x) for y in range(height)])
                for x in range(width)
            ]
            for y, line in enumerate(zip(*columns, strict=True)):
                values = _applied(self.across, line)
                for index, value in enumerate(values, y * len(values)):
                    code.store(value, result + offset, result_pitch * index)


def leaky(x: Num, slope: float) -> Num:
    """Return LeakyRelu of `x`, for a slope above 0 and up to 1."""
    return x if slope == 1 else x.at_least(x * slope)


def operations(stages: Stages) -> int:
    return sum(len(row) - any(f == 1 for _, f in row) for stage in stages for row in stage)


def _inputs(stages: Stages) -> int:
    return 1 + max(column for row in stages[0] for column, _ in row)


def _applied(stages: Stages, values: Sequence[Num]) -> Sequence[Num]:
    for stage in stages:
        values = [_combination(row, values) for row in stage]
    return values


def _combination(row: Row, values: Sequence[Num]) -> Num:
    (first, scale), *others = sorted(row, key=lambda term: term[1] != 1)
    total = values[first] if scale == 1 else values[first] * scale
    for column, factor in others:
        if abs(factor) == 1:
            total = total + values[column] if factor > 0 else total - values[column]
        else:
            total = values[column].fma(factor, total)
    return total
