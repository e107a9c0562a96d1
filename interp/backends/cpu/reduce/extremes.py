"""The range of a tensor, as dynamic quantisation needs it."""

from dataclasses import dataclass

from interp.backends.cpu.codegen.emit import Code, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, maximum, where
from interp.backends.cpu.elementwise.block import Row
from interp.backends.cpu.reduce.lines import LineMicrokernel
from interp.ir.dtypes import FLOAT32

_VECTORS = 4


@dataclass(frozen=True)
class MinMax(LineMicrokernel):
    """The least and the greatest of 0 and a line. Only one of them has to watch for NaN."""

    def line(self, code: Code, count: Num, least: Row, greatest: Row, x: Row) -> None:
        lanes = _VECTORS * code.lanes
        lows, highs = (Variable(code.number(0, FLOAT32, lanes)) for _ in range(2))
        for span in code.spans(count, lanes):
            value = span.masked(x[span], 0)
            lows.value, highs.value = lows.value.at_most(value), maximum(highs.value, value)
        low, high = across_lanes(lows.value, Num.at_most), across_lanes(highs.value, maximum)
        least.fill(where(high.equals(high), low, high))
        greatest.fill(high)
