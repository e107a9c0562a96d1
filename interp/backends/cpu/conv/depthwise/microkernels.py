"""A window that slides along a line of pixels, over channels that mix only in small groups."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Span, Variable
from interp.backends.cpu.codegen.numbers import Num, maximum, where
from interp.ir.dtypes import FLOAT32, FLOAT64, DType

Kind: TypeAlias = Literal["weighted", "sum", "max"]

_UNSIGNED = np.dtype(np.uint64)
RUN = 8
"""The outputs that are in registers together. They share each input that is loaded."""


def accumulator_dtype(kind: Kind) -> DType:
    """Return the dtype of the sums. In float64, the mean of equal numbers is that number."""
    return FLOAT64 if kind == "sum" else FLOAT32


@dataclass(frozen=True)
class Slide(Microkernel):
    """Writes the sums of `pixels` × `channels`, rounded up to whole runs and vectors.

    The window comes in strands of `taps` adjacent taps. For each, `table` has three words: the
    address of its line, that of its weights, and the position of its first tap for the first pixel.
    `reach` is the window's, from that position `first` to its last tap.
    """

    kind: Kind
    taps: int
    step: int
    group_channels: int = 1
    group_filters: int = 1
    """A vector of results is that of whole groups."""
    block_strands: int = 0
    """If not 0, each block of this many strands is summed by itself."""

    def emit(
        self,
        code: Code,
        table: Num,
        strands: Num,
        first: Num,
        reach: Num,
        size: Num,
        stride: Num,
        padding: Num,
        weight_stride: Num,
        pixels: Num,
        channels: Num,
        sums: Num,
        pitch: Num,
    ) -> None:
        def combined(span: Span, pixel: Num, may_leave: bool, begin: Index, end: Num) -> list[Num]:
            neutral = code.number(-math.inf if self.kind == "max" else 0, dtype, span.lanes)
            totals = [Variable(neutral) for _ in range(RUN)]
            for strand in code.range(begin, end):
                line, panel, start = (code.word(table, strand * 3 + i) for i in range(3))
                start += pixel * self.step
                places = {i: line + start * stride + stride * i for i in self._uses()}
                for i, place in places.items() if may_leave else ():
                    is_inside = (start + i).bits(_UNSIGNED) < size.bits(_UNSIGNED)
                    places[i] = where(is_inside, place, padding)
                for channel in range(self.group_channels):
                    weights = self._weights(code, panel + span.start * weight_stride, channel)
                    for position, uses in self._uses().items():
                        x = self._input(span, places[position], channel).astype(dtype)
                        for output, tap in uses:
                            total = totals[output]
                            total.value = self._combined(total.value, x, weights[tap:])
            return [total.value for total in totals]

        def run(span: Span, pixel: Num, may_leave: bool) -> None:
            places = [sums + (pixel + i) * pitch + span.start * dtype.itemsize for i in range(RUN)]
            block = self.block_strands
            totals = combined(
                span, pixel, may_leave, 0, strands.at_most(block) if block else strands
            )
            for place, total in zip(places, totals, strict=True):
                code.store(total, place)
            for begin in code.range(block, strands, block) if block else ():
                totals = combined(span, pixel, may_leave, begin, strands.at_most(begin + block))
                for place, total in zip(places, totals, strict=True):
                    code.store(code.load(place, dtype, 0, span.lanes) + total, place)

        dtype = accumulator_dtype(self.kind)
        for pixel in code.range(0, pixels, RUN):
            left = first + pixel * self.step
            leaves = (left < 0) | (left + (RUN - 1) * self.step + reach >= size)
            for may_leave, condition in ((True, leaves), (False, ~leaves)):
                with code.when(condition):
                    for span in code.spans(channels, 4 * code.lanes // dtype.itemsize):
                        run(span, pixel, may_leave)

    def _uses(self) -> dict[int, list[tuple[int, int]]]:
        """For each position that a run reads, the outputs that it goes into and by which tap."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in range(RUN):
            for tap in range(self.taps):
                uses.setdefault(output * self.step + tap, []).append((output, tap))
        return uses

    def _weights(self, code: Code, address: Num, channel: int) -> list[Num]:
        taps = range(self.taps if self.kind == "weighted" else 0)
        rows = (tap * self.group_channels + channel for tap in taps)
        return [code.load(address, FLOAT32, 4 * code.lanes * row, code.lanes) for row in rows]

    def _input(self, span: Span, pixel: Num, channel: int) -> Num:
        """For each lane, that channel of its group."""
        channels, filters = self.group_channels, self.group_filters
        count = span.count and span.count / filters * channels
        read = Span(
            span.code, span.start / filters * channels, span.lanes // filters * channels, count
        )
        x = read.load(pixel, FLOAT32)
        return x.shuffle(x, [lane // filters * channels + channel for lane in range(span.lanes)])

    def _combined(self, total: Num, x: Num, weights: list[Num]) -> Num:
        if self.kind == "weighted":
            return x.fma(weights[0], total)
        return maximum(total, x) if self.kind == "max" else total + x
