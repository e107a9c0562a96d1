"""The transforms of F(m, r) along one axis, and the microkernel that applies them to a tile.

The m outputs are `Aᵀ @ ((G @ taps) * (Bᵀ @ inputs))`, where Bᵀ is the input transform, G the filter
transform and Aᵀ the output transform. G evaluates the taps as a polynomial (Toom-Cook, transposed).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from interp.backends.cpu.codegen.emit import Code, Microkernel
from interp.backends.cpu.codegen.numbers import Num
from interp.ir.dtypes import FLOAT32, Array
from interp.support.properties import cached_property

Row: TypeAlias = tuple[tuple[int, float], ...]
"""A sparse row, as pairs of a column and a value."""
Stages: TypeAlias = tuple[tuple[Row, ...], ...]
"""A transform as sparse factors, in the order in which they are applied."""

_MAX_ALPHA = 10  # Beyond it, errors outgrow the gain.
_MAX_TAPS = 7


@dataclass(frozen=True)
class Algorithm:
    """F(m, r) at a stride."""

    m: int
    r: int
    stride: int = 1

    @property
    def inputs(self) -> int:
        return (self.m - 1) * self.stride + self.r

    @cached_property
    def alpha(self) -> int:
        """The number of multiplications, which is the length of a transformed tile."""
        return len(self.matrices[1])

    @cached_property
    def matrices(self) -> tuple[Array, Array, Array]:
        """Bᵀ, G and Aᵀ. A strided or long filter is the sum of its subfilters."""
        parts = []
        for taps in _subfilters(self.r, self.stride):
            bt, g, at = _toom_cook(self.m, len(taps))
            wide_bt, wide_g = np.zeros((len(bt), self.inputs)), np.zeros((len(g), self.r))
            wide_bt[:, taps.start :: self.stride][:, : len(bt)], wide_g[:, taps] = bt, g
            parts.append((wide_bt, wide_g, at))
        bts, gs, ats = zip(*parts, strict=True)
        return np.vstack(bts), np.vstack(gs), np.hstack(ats)

    @cached_property
    def error_growth(self) -> float:
        """The ratio of rounding errors to those of a direct sum, for independent inputs."""
        bt, g, at = self.matrices
        return math.sqrt((at**2 @ ((bt**2).sum(1) * (g**2).sum(1))).mean() / self.r)

    @cached_property
    def input_stages(self) -> Stages:
        return _sparse(*_factorised(self.matrices[0]))

    @cached_property
    def output_stages(self) -> Stages:
        halves, butterflies = _factorised(self.matrices[2].T)
        return _sparse(butterflies.T, halves.T)

    @cached_property
    def operations(self) -> list[int]:
        """The vector operations of the input and the output transform."""
        return [
            sum(len(row) - any(f == 1 for _, f in row) for stage in stages for row in stage)
            for stages in (self.input_stages, self.output_stages)
        ]


@cache
def algorithms(r: int, stride: int) -> list[Algorithm]:
    """Return each F(m, r) that may save multiplications."""
    longest = max(map(len, _subfilters(r, stride)))
    sizes = range(2, _MAX_ALPHA - longest + 2) if longest > 1 else [1]
    return [Algorithm(m, r, stride) for m in sizes]


def _subfilters(r: int, stride: int) -> list[range]:
    """Split the taps into short filters of stride 1: by phase, and then by length."""
    parts = []
    for phase in (range(first, r, stride) for first in range(min(stride, r))):
        length = math.ceil(len(phase) / math.ceil(len(phase) / _MAX_TAPS))
        parts += [phase[start : start + length] for start in range(0, len(phase), length)]
    return parts


@cache
def _toom_cook(m: int, r: int) -> tuple[Array, Array, Array]:
    """Return Bᵀ, G and Aᵀ at stride 1."""
    alpha = m + r - 1
    if r == 1:
        return np.eye(m), np.ones((m, 1)), np.eye(m)
    if m == 1:
        return np.eye(r), np.eye(r), np.ones((1, r))
    points = _interpolation_points(alpha)
    bt, scales = np.zeros((alpha, alpha)), np.ones((alpha, 1))
    for i in range(alpha):
        others = points[np.arange(alpha - 1) != i]
        bt[i, : len(others) + 1] = np.poly(others)[::-1]
        if i < len(points):
            scales[i] = np.prod(points[i] - others)
    # The last point is infinity, where a polynomial's value is its leading coefficient.
    g, a = (np.vstack([np.vander(points, n, increasing=True), np.eye(n)[-1]]) for n in (r, m))
    return bt.round(12), g / scales, a.T


def _interpolation_points(alpha: int) -> Array:
    """Return the finite points. Each has few bits, and is followed by its negative.

    With infinity they lie evenly around the projective line, which keeps errors small.
    """
    angles = np.arange(alpha - 2, 0, -2) * np.pi / (2 * alpha)
    positive = np.round(16 * np.tan(angles)) / 16
    return np.append(np.stack([positive, -positive], axis=1), [0.0] * (1 - alpha % 2))


def _factorised(matrix: Array) -> tuple[Array, Array]:
    """Factor out butterflies: rows that differ only in signs are a sum and a difference."""
    halves, butterflies = matrix.copy(), np.eye(len(matrix))
    for i in range(len(matrix) - 1):
        a, b = halves[i : i + 2]
        if np.count_nonzero(a) > 2 and np.array_equal(abs(a), abs(b)):
            halves[i : i + 2] = (a + b) / 2, (a - b) / 2
            butterflies[i : i + 2, i : i + 2] = (1, 1), (1, -1)
    return halves, butterflies


def _sparse(*matrices: Array) -> Stages:
    return tuple(
        tuple(tuple((i, factor) for i, factor in enumerate(row) if factor) for row in m.tolist())
        for m in matrices
    )


class Transform(Microkernel):
    """The input or output transform of one tile, for every channel.

    Pixels lie a pitch apart, in row-major order. With `is_input`, `source` is an indirection buffer
    instead, and its pitch leads to the next tile, which is prefetched. There must be at least a
    vector of channels, so that the last vector can overlap the one before it.
    """

    opt_level = 1
    y: Stages
    x: Stages
    is_input: bool
    slope: float = 1
    """The slope of a LeakyRelu prologue."""

    def emit(
        self,
        code: Code,
        result: Num,
        result_pitch: Num,
        source: Num,
        source_pitch: Num,
        channels: Num,
    ) -> None:
        height, width = (1 + max(i for row in s[0] for i, _ in row) for s in (self.y, self.x))
        for channel in code.range(0, channels, code.lanes):
            offset = channel.at_most(channels - code.lanes) * 4

            def pixel(index: int, offset: Num = offset) -> Num:
                if self.is_input:
                    code.prefetch(address := code.word(source, index), offset + source_pitch)
                    return leaky_relu(code.load(address, FLOAT32, offset, code.lanes), self.slope)
                return code.load(source + offset, FLOAT32, source_pitch * index, code.lanes)

            columns = [
                _applied(self.y, [pixel(y * width + x) for y in range(height)])
                for x in range(width)
            ]
            for y, line in enumerate(zip(*columns, strict=True)):
                values = _applied(self.x, line)
                for index, value in enumerate(values, y * len(values)):
                    code.store(value, result + offset, result_pitch * index)


def leaky_relu(x: Num, slope: float) -> Num:
    """Return LeakyRelu of `x`, for a slope above 0 and up to 1."""
    return x if slope == 1 else x.at_least(x * slope)


def _applied(stages: Stages, values: Sequence[Num]) -> Sequence[Num]:
    for stage in stages:
        values = [_dot(row, values) for row in stage]
    return values


def _dot(row: Row, values: Sequence[Num]) -> Num:
    """Multiply a sparse row by `values`, with no multiplication for a factor of ±1."""
    (first, scale), *others = sorted(row, key=lambda term: term[1] != 1)
    total = values[first] if scale == 1 else values[first] * scale
    for column, factor in others:
        if abs(factor) == 1:
            total = total + values[column] if factor > 0 else total - values[column]
        else:
            total = values[column].fma(factor, total)
    return total
