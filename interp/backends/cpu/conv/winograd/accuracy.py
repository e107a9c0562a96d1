"""Checks that hold Winograd's rounding errors to the size of a direct convolution's.

A tile's outputs share intermediate values, so the error of each grows with the whole tile, and with
inputs outside its own window. Where that could show, the output is computed directly instead.

- A tile's energy is the sum of its inputs' squares, each times a gain: the size of its channel's
  weights. The tile is unsafe if a window has far less than its share (it is blank, or beside an
  outlier), if a few spikes hold nearly all of the energy, if that is not finite or underflows, or
  if all inputs are multiples of 2⁻⁸, as masks, counts and fixed-point pixels are.
- In a safe tile, an output must reach a small part of the size that the energy and the filter
  lead one to expect. So rounding never decides its sign, or stands in for a 0.
- Weights that can give exact sums, or that mostly ignore a part of their window, are refused.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce

import numpy as np

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Code, Index, Microkernel, Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.conv.winograd.transforms import Algorithm, leaky_relu
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, Array
from interp.ops.blas import matmul

_MAX_WEIGHT = 2.0**40  # Smaller ones cannot overflow with inputs whose squares are finite.
_NEGLIGIBLE = 2.0**-60
"""The peak of a dead filter, as training leaves behind. Subnormals have few bits by accident."""
_BITS_OF_ONE, _BITS_OF_ALL = 12, 16
"""Sums can be exact if one filter, or each, is a power of two times integers of so many bits."""
_SAMPLE = 16
_THRESHOLD, _UNEVEN_THRESHOLD = 2.0**-12, 2.0**-4
"""The part of its expected size that an output must reach, for even and uneven filters."""
_FAINT = 2.0**-10
"""A tap or a channel is faint in a filter if it has less than this part of the mean energy."""
_MAX_FAINT_CHANNELS = 1 / 4
"""A filter with more, with a faint tap or with a weight of 0 is uneven: it ignores some inputs."""
_MAX_UNEVEN = 1 / 4  # With more uneven filters, the fallback takes longer than Winograd saves.
_MIN_SHARE = 1 / 8
"""The part of its even share of the tile's energy that a window must hold."""
_SPIKE, _MIN_REST = 1 / 8, 1 / 64
"""A lane of a pixel with that part of the energy is a spike. The rest must hold this part, or an
output that gives the spikes small weights would be far smaller than its error suggests."""
_MIN_ENERGY = 2.0**-80  # A smaller sum of squares may have lost terms to underflow.
_FIXED_POINT_SCALE = 2.0**8
_PIXELS_AT_ONCE, _FILTERS_AT_ONCE = 10, 8


def measure_weights(weights: Array, tile_inputs: int) -> tuple[Array, Array] | None:
    """Return each channel's gain and each filter's threshold, or None to refuse the weights.

    Scaling a channel's weights by what its inputs are divided by changes the result of no check.
    """
    rows = weights.reshape(len(weights), -1)
    peaks = np.maximum(rows.max(1), -rows.min(1))
    live = np.flatnonzero(peaks > _NEGLIGIBLE)
    if not peaks.max() < _MAX_WEIGHT or _can_sum_exactly(rows, peaks, live):
        return None
    squares = np.square(weights.reshape(*weights.shape[:2], -1), dtype=FLOAT64)
    by_channel = matmul(squares, np.ones(squares.shape[2]))
    gains = (by_channel / _nonzero(by_channel.sum(1, keepdims=True))).sum(0)
    gains /= gains.max()
    by_channel, by_tap = by_channel / _nonzero(gains), matmul(1 / _nonzero(gains), squares)
    is_uneven = (
        _are_faint(by_tap).any(1)
        | (_are_faint(by_channel[:, gains > 0]).mean(1) > _MAX_FAINT_CHANNELS)
        | ((rows == 0) & (gains > 0).repeat(squares.shape[2])).any(1)
    )
    if is_uneven[live].mean() > _MAX_UNEVEN:
        return None
    expected = np.sqrt(by_channel.mean(1) / tile_inputs)
    return gains, expected * np.where(is_uneven, _UNEVEN_THRESHOLD, _THRESHOLD)


def _can_sum_exactly(rows: Array, peaks: Array, live: Array) -> bool:
    def have_few_bits(bits: int) -> Iterator[bool]:
        """Yield for each live row whether it holds whole numbers, or `bits` bits below its peak."""
        units = np.minimum(np.ldexp(1.0, np.frexp(peaks[live])[1] - bits), 1)
        are_likely = ~np.fmod(rows[live, :_SAMPLE], units[:, None]).any(1)
        for row, unit, is_likely in zip(live, units, are_likely.tolist(), strict=True):
            yield is_likely and not np.fmod(rows[row], unit).any()

    return any(have_few_bits(_BITS_OF_ONE)) or all(have_few_bits(_BITS_OF_ALL))


def _are_faint(energies: Array) -> Array:
    return energies < _FAINT * energies.mean(1, keepdims=True)


def _nonzero(divisors: Array) -> Array:
    return np.where(divisors == 0, 1, divisors)


class _TileMicrokernel(Microkernel):
    """A microkernel that takes a tile's table: the address of each input pixel, then its norm."""

    opt_level = 1
    y: Algorithm
    x: Algorithm
    slope: float
    """The slope of a LeakyRelu prologue."""

    @property
    def inputs(self) -> int:
        return self.y.inputs * self.x.inputs

    def norm_address(self, table: Num) -> Num:
        return table + 8 * self.inputs


class AccuracyCheck(_TileMicrokernel):
    """Store the root of a tile's energy as its norm, or NaN if the tile is unsafe.

    Only `rows` × `columns` of its outputs lie inside the image. There must be at least a vector of
    channels, so that the last vector can overlap the one before it.
    """

    def emit(
        self, code: Code, table: Num, rows: Num, columns: Num, channels: Num, gains: Num
    ) -> None:
        pixels, width = range(self.inputs), self.x.inputs
        lines = [
            self._energies(code, table, pixels[start : start + width], channels, gains)
            for start in pixels[::width]
        ]
        total = across_lanes(_sum(map(_sum, lines)), operator.add)
        is_measured = (total >= _MIN_ENERGY) & (total < math.inf)
        is_safe = is_measured & self._has_input(code, table, channels, _is_not_fixed_point)
        least = total * (_MIN_SHARE * self.y.r * self.x.r / self.inputs)
        for x, column in enumerate(zip(*(_window_sums(self.x, i) for i in lines), strict=True)):
            for y, window in enumerate(_window_sums(self.y, list(column))):
                is_outside = (rows <= y) | (columns <= x)
                is_safe &= is_outside | (across_lanes(window, operator.add) >= least)
        rest = _sum(where(each < total * _SPIKE, each, 0) for line in lines for each in line)
        is_safe &= across_lanes(rest, operator.add) >= total * _MIN_REST
        code.store(where(is_safe, total.intrinsic("sqrt"), math.nan), self.norm_address(table))
        with code.when(total.equals(0)):  # A tile of zeros has no error.
            is_zero = ~self._has_input(code, table, channels, lambda x: ~x.equals(0))
            code.store(where(is_zero, total, math.nan), self.norm_address(table))

    def _energies(
        self, code: Code, table: Num, pixels: range, channels: Num, gains: Num
    ) -> list[Num]:
        """Return a vector for each pixel, whose lanes add up to its energy."""
        energies = []
        for first in range(0, len(pixels), _PIXELS_AT_ONCE):
            addresses = [code.word(table, i) for i in pixels[first : first + _PIXELS_AT_ONCE]]
            totals = [Variable(code.number(0, FLOAT32, code.lanes)) for _ in addresses]
            for channel in code.range(0, channels, code.lanes):
                offset = channel.at_most(channels - code.lanes) * 4
                gain = code.load(gains, FLOAT32, offset, code.lanes)
                for address, total in zip(addresses, totals, strict=True):
                    x = leaky_relu(code.load(address, FLOAT32, offset, code.lanes), self.slope)
                    total.value = (x * x).fma(gain, total.value)
            energies += [total.value for total in totals]
        return energies

    def _has_input(self, code: Code, table: Num, channels: Num, test: Callable[[Num], Num]) -> Num:
        """Return whether some input passes `test`. In most tiles the first look finds one."""
        middle = self.y.inputs // 2 * self.x.inputs + self.x.inputs // 2
        found = Variable(_any([test(code.load(code.word(table, middle), FLOAT32, 0, code.lanes))]))
        with code.when(~found.value):
            for pixel in code.range(0, self.inputs):
                with code.when(~found.value):
                    for span in code.spans(channels):
                        found.value |= _any([test(span.load(code.word(table, pixel), FLOAT32))])
        return found.value


class DirectFallback(_TileMicrokernel):
    """Recompute directly all outputs of an unsafe tile, and else those that are too small.

    `outputs` is [y, x, `nc`], of which `rows` × `columns` × `filters` count. An output must reach
    the norm times its filter's element of `thresholds`. `weights` is [filter, tap, channel].
    """

    nc: int

    def emit(
        self,
        code: Code,
        outputs: Num,
        table: Num,
        thresholds: Num,
        rows: Num,
        columns: Num,
        filters: Num,
        weights: Num,
        channels: Num,
    ) -> None:
        def pixels() -> Iterator[tuple[Num, Num]]:
            """Yield each output pixel's address, and where its window begins in the table."""
            for y in code.range(0, rows):
                for x in code.range(0, columns):
                    first = y * (self.y.stride * self.x.inputs) + x * self.x.stride
                    yield outputs + (y * self.x.m + x) * pitch, table + first * 8

        def size(result: Num, offset: Index, lanes: int = code.lanes) -> Num:
            return abs(code.load(result, FLOAT32, offset, lanes))

        def threshold(offset: Index, lanes: int = code.lanes) -> Num:
            return code.load(thresholds, FLOAT32, offset, lanes) * norm

        def recompute(result: Num, window: Num, chosen: list[Num]) -> None:
            stride = channels * (4 * self.y.r * self.x.r)
            sums = self._direct_sums(code, window, [weights + i * stride for i in chosen], channels)
            for index, total in zip(chosen, sums, strict=True):
                code.store(total, result, index * 4)

        norm, pitch = code.load(self.norm_address(table), FLOAT32), 4 * self.nc
        offsets, end = range(0, pitch, 4 * code.lanes), self.y.m * self.x.m * pitch
        least = {
            i: _tree(Num.at_most, [size(outputs, j) for j in range(i, end, pitch)]) for i in offsets
        }
        with code.when(_any([least[i] < threshold(i) for i in offsets])):
            for result, window in pixels():
                with code.when(_any([size(result, i) < threshold(i) for i in offsets])):
                    for index in code.range(0, filters):
                        with code.when(size(result, index * 4, 1) < threshold(index * 4, 1)):
                            recompute(result, window, [index])
        with code.when(~norm.equals(norm)):
            for left in code.range(0, filters, _FILTERS_AT_ONCE):
                some = [(left + i).at_most(filters - 1) for i in range(_FILTERS_AT_ONCE)]
                for result, window in pixels():
                    recompute(result, window, some)

    def _direct_sums(self, code: Code, window: Num, filters: list[Num], channels: Num) -> list[Num]:
        """Return each filter's dot product with the window whose first entry is at `window`."""
        zero = code.number(0, FLOAT32, code.lanes)
        totals = [Variable(zero) for _ in filters]
        for i in code.range(0, self.y.r):
            for j in code.range(0, self.x.r):
                pixel = code.word(window, i * self.x.inputs + j)
                tap = (i * self.x.r + j) * channels * 4
                parts = [Variable(zero) for _ in filters]
                for span in code.spans(channels):
                    x = leaky_relu(span.load(pixel, FLOAT32), self.slope)
                    for weights, part in zip(filters, parts, strict=True):
                        part.value = x.fma(span.load(weights + tap, FLOAT32), part.value)
                for total, part in zip(totals, parts, strict=True):
                    total.value += part.value
        return [across_lanes(total.value, operator.add) for total in totals]


def _window_sums(axis: Algorithm, values: list[Num]) -> list[Num]:
    return [_sum(values[i * axis.stride :][: axis.r]) for i in range(axis.m)]


def _is_not_fixed_point(x: Num) -> Num:
    return ~(x * _FIXED_POINT_SCALE).intrinsic("rint").equals(x * _FIXED_POINT_SCALE)


def _sum(values: Iterable[Num]) -> Num:
    return _tree(operator.add, list(values))


def _tree(combine: Callable[[Num, Num], Num], values: list[Num]) -> Num:
    """Combine `values` as a tree, for a short chain of latencies."""
    if not (half := len(values) // 2):
        return values[0]
    return combine(_tree(combine, values[:half]), _tree(combine, values[half:]))


def _any(masks: list[Num]) -> Num:
    mask = reduce(operator.or_, masks)
    bits = mask.builder.bitcast(mask.value, ir.IntType(mask.lanes))
    return Num(mask.builder, mask.builder.icmp_unsigned("!=", bits, bits.type(0)), BOOL)
