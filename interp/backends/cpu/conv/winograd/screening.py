"""Find the outputs of a Winograd patch that its rounding noise would spoil, and sum them directly.

`launches/winograd` explains the criteria. Both microkernels work on a patch's record, which holds
the
address of each input pixel, and then a word for the patch's magnitude, or NaN if it is unsafe.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.conv.winograd.transform import leaky
from interp.ir.dtypes import BOOL, FLOAT32

_LEAST_SHARE = 1 / 8
"""The part of its even share of the patch's energy that a window must hold."""
_SPIKE, _LEAST_REST = 1 / 8, 1 / 64
"""A lane of a pixel with that part of the energy is a spike. The rest must hold this part, or an
output that gives the spikes small weights would be far smaller than its noise suggests."""
_LEAST_ENERGY = 2.0**-80
"""A smaller sum of squares may have lost terms to underflow."""
_GRID = 2.0**8
"""Masks, counts and fixed-point pixels are whole numbers after they are multiplied by this."""
_PIXELS_AT_ONCE, _FILTERS_AT_ONCE = 10, 8


class Footprint(NamedTuple):
    """How a patch's windows lie on its inputs, along one axis."""

    outputs: int
    taps: int
    stride: int

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    def window_sums(self, values: list[Num]) -> list[Num]:
        starts = range(0, self.outputs * self.stride, self.stride)
        return [_sum(values[start : start + self.taps]) for start in starts]


@dataclass(frozen=True)
class PatchMicrokernel(Microkernel):
    down: Footprint
    across: Footprint
    slope: float
    """What negative inputs are multiplied by. It is positive, and at most 1."""

    @property
    def inputs(self) -> int:
        return self.down.inputs * self.across.inputs

    def magnitude(self, record: Num) -> Num:
        """Return the address of the patch's magnitude: the root of its energy."""
        return record + 8 * self.inputs


@dataclass(frozen=True)
class ScreenInputs(PatchMicrokernel):
    """Complete a record from its addresses, for a patch with `rows` × `columns` wanted outputs.

    Energy is the sum of the inputs' squares, each times its channel's gain. There is at least a
    vector of channels, so that the last vector can overlap the one before it.
    """

    def emit(
        self, code: Code, record: Num, rows: Num, columns: Num, channels: Num, gains: Num
    ) -> None:
        pixels, width = range(self.inputs), self.across.inputs
        lines = [
            self._energies(code, record, pixels[start : start + width], channels, gains)
            for start in pixels[::width]
        ]
        total = across_lanes(_sum(map(_sum, lines)), operator.add)
        is_measured = (total >= _LEAST_ENERGY) & (total < math.inf)
        is_safe = is_measured & self._has_input(code, record, channels, _is_off_the_grid)
        least = total * (_LEAST_SHARE * self.down.taps * self.across.taps / self.inputs)
        for x, column in enumerate(zip(*map(self.across.window_sums, lines), strict=True)):
            for y, window in enumerate(self.down.window_sums(list(column))):
                is_spare = (rows <= y) | (columns <= x)
                is_safe &= is_spare | (across_lanes(window, operator.add) >= least)
        rest = _sum(where(each < total * _SPIKE, each, 0) for line in lines for each in line)
        is_safe &= across_lanes(rest, operator.add) >= total * _LEAST_REST
        code.store(where(is_safe, total.intrinsic("sqrt"), math.nan), self.magnitude(record))
        with code.when(total.equals(0)):  # A patch of zeros has no noise.
            is_blank = ~self._has_input(code, record, channels, lambda x: ~x.equals(0))
            code.store(where(is_blank, total, math.nan), self.magnitude(record))

    def _energies(
        self, code: Code, record: Num, pixels: range, channels: Num, gains: Num
    ) -> list[Num]:
        """Return a vector for each pixel, whose lanes add up to its energy."""
        energies = []
        for first in range(0, len(pixels), _PIXELS_AT_ONCE):
            addresses = [code.word(record, i) for i in pixels[first : first + _PIXELS_AT_ONCE]]
            totals = [Variable(code.number(0, FLOAT32, code.lanes)) for _ in addresses]
            for channel in code.range(0, channels, code.lanes):
                offset = channel.at_most(channels - code.lanes) * 4
                gain = code.load(gains, FLOAT32, offset, code.lanes)
                for address, total in zip(addresses, totals, strict=True):
                    x = leaky(code.load(address, FLOAT32, offset, code.lanes), self.slope)
                    total.value = (x * x).fma(gain, total.value)
            energies += [total.value for total in totals]
        return energies

    def _has_input(self, code: Code, record: Num, channels: Num, test: Callable[[Num], Num]) -> Num:
        """Return whether some input passes `test`. Most patches tell at the first look."""
        middle = self.down.inputs // 2 * self.across.inputs + self.across.inputs // 2
        found = Variable(_any([test(code.load(code.word(record, middle), FLOAT32, 0, code.lanes))]))
        with code.when(~found.value):
            for pixel in code.range(0, self.inputs):
                with code.when(~found.value):
                    for span in code.spans(channels):
                        found.value |= _any([test(span.load(code.word(record, pixel), FLOAT32))])
        return found.value


@dataclass(frozen=True)
class MendOutputs(PatchMicrokernel):
    """Replace by direct sums all outputs of an unsafe patch, and else those below their floor.

    `outputs` is [y, x, `width`] floats, of which `rows` × `columns` × `filters` are wanted. A floor
    is the patch's magnitude times the filter's element of `floors`. `weights` is [filter, tap,
    channel].
    """

    width: int

    def emit(
        self,
        code: Code,
        outputs: Num,
        record: Num,
        floors: Num,
        rows: Num,
        columns: Num,
        filters: Num,
        weights: Num,
        channels: Num,
    ) -> None:
        def pixels() -> Iterator[tuple[Num, Num]]:
            """Yield where each wanted pixel lies, and where its window begins in the record."""
            for y in code.range(0, rows):
                for x in code.range(0, columns):
                    first = y * (self.down.stride * self.across.inputs) + x * self.across.stride
                    yield outputs + (y * self.across.outputs + x) * pitch, record + first * 8

        def size(result: Num, offset: Index, lanes: int = code.lanes) -> Num:
            return abs(code.load(result, FLOAT32, offset, lanes))

        def floor(offset: Index, lanes: int = code.lanes) -> Num:
            return code.load(floors, FLOAT32, offset, lanes) * magnitude

        def mend(result: Num, corner: Num, chosen: list[Num]) -> None:
            stride = channels * (4 * self.down.taps * self.across.taps)
            sums = self._direct_sums(code, corner, [weights + i * stride for i in chosen], channels)
            for index, total in zip(chosen, sums, strict=True):
                code.store(total, result, index * 4)

        magnitude, pitch = code.load(self.magnitude(record), FLOAT32), 4 * self.width
        offsets, end = (
            range(0, pitch, 4 * code.lanes),
            self.down.outputs * self.across.outputs * pitch,
        )
        least = {
            i: _tree(Num.at_most, [size(outputs, j) for j in range(i, end, pitch)]) for i in offsets
        }
        with code.when(_any([least[i] < floor(i) for i in offsets])):
            for result, corner in pixels():
                with code.when(_any([size(result, i) < floor(i) for i in offsets])):
                    for index in code.range(0, filters):
                        with code.when(size(result, index * 4, 1) < floor(index * 4, 1)):
                            mend(result, corner, [index])
        with code.when(~magnitude.equals(magnitude)):
            for left in code.range(0, filters, _FILTERS_AT_ONCE):
                some = [(left + i).at_most(filters - 1) for i in range(_FILTERS_AT_ONCE)]
                for result, corner in pixels():
                    mend(result, corner, some)

    def _direct_sums(self, code: Code, corner: Num, filters: list[Num], channels: Num) -> list[Num]:
        """Return each filter's product with the window that begins at `corner` of the record."""
        zero = code.number(0, FLOAT32, code.lanes)
        totals = [Variable(zero) for _ in filters]
        for i in code.range(0, self.down.taps):
            for j in code.range(0, self.across.taps):
                pixel = code.word(corner, i * self.across.inputs + j)
                tap = (i * self.across.taps + j) * channels * 4
                parts = [Variable(zero) for _ in filters]
                for span in code.spans(channels):
                    x = leaky(span.load(pixel, FLOAT32), self.slope)
                    for weights, part in zip(filters, parts, strict=True):
                        part.value = x.fma(span.load(weights + tap, FLOAT32), part.value)
                for total, part in zip(totals, parts, strict=True):
                    total.value += part.value
        return [across_lanes(total.value, operator.add) for total in totals]


def _is_off_the_grid(x: Num) -> Num:
    return ~(x * _GRID).intrinsic("rint").equals(x * _GRID)


def _sum(values: Iterable[Num]) -> Num:
    return _tree(operator.add, list(values))


def _tree(combine: Callable[[Num, Num], Num], values: list[Num]) -> Num:
    """Combine `values` in pairs, so that few operations wait for each other."""
    if not (half := len(values) // 2):
        return values[0]
    return combine(_tree(combine, values[:half]), _tree(combine, values[half:]))


def _any(masks: list[Num]) -> Num:
    """Return whether any lane of these vectors of bools is set."""
    mask = reduce(operator.or_, masks)
    bits = mask.builder.bitcast(mask.value, ir.IntType(mask.lanes))
    return Num(mask.builder, mask.builder.icmp_unsigned("!=", bits, bits.type(0)), BOOL)
