"""The algebra along one axis.

A few neighbouring outputs are `to_outputs @ ((of_taps @ taps) * (of_inputs @ inputs))`. The taps
are a polynomial, which is evaluated at as many points as there are inputs (Toom and Cook's method,
transposed). Only the product in the middle involves both channels and filters.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from interp.backends.cpu.conv.winograd.transform import Stages, operations
from interp.ir.dtypes import Array
from interp.support.properties import cached_property

_MAX_POINTS = 10
"""With more, errors outgrow the gain."""
_MAX_TAPS = 7


@dataclass(frozen=True, eq=False)
class Scheme:
    of_inputs: Array
    of_taps: Array
    to_outputs: Array

    @property
    def inputs(self) -> int:
        return self.of_inputs.shape[1]

    @property
    def taps(self) -> int:
        return self.of_taps.shape[1]

    @property
    def points(self) -> int:
        return len(self.of_taps)

    @property
    def outputs(self) -> int:
        return len(self.to_outputs)

    @cached_property
    def error_growth(self) -> float:
        """How much larger rounding errors are than in a direct sum, for unrelated numbers."""
        spreads = (self.of_inputs**2).sum(1) * (self.of_taps**2).sum(1)
        return math.sqrt((self.to_outputs**2 @ spreads).mean() / self.taps)

    @cached_property
    def operations(self) -> tuple[int, int]:
        """Those of transforming the inputs, and the outputs."""
        return operations(self.input_stages), operations(self.output_stages)

    @cached_property
    def input_stages(self) -> Stages:
        return _as_stages(*_factors(self.of_inputs))

    @cached_property
    def output_stages(self) -> Stages:
        halves, butterflies = _factors(self.to_outputs.T)
        return _as_stages(butterflies.T, halves.T)


def schemes(taps: int, stride: int) -> list[Scheme]:
    """Those that may save multiplications."""
    longest = max(map(len, _pieces(taps, stride)))
    counts = range(2, _MAX_POINTS - longest + 2) if longest > 1 else [1]
    return [scheme(outputs, taps, stride) for outputs in counts]


@cache
def scheme(outputs: int, taps: int, stride: int) -> Scheme:
    pieces = _pieces(taps, stride)
    parts = [_unstrided(outputs, len(piece)) for piece in pieces]
    points = sum(part.points for part in parts)
    of_inputs, of_taps = np.zeros((points, (outputs - 1) * stride + taps)), np.zeros((points, taps))
    first = 0
    for piece, part in zip(pieces, parts, strict=True):
        own = slice(first, first := first + part.points)
        of_inputs[own, piece.start :: stride][:, : part.inputs] = part.of_inputs
        of_taps[own, piece] = part.of_taps
    return Scheme(of_inputs, of_taps, np.hstack([part.to_outputs for part in parts]))


def _pieces(taps: int, stride: int) -> list[range]:
    """The taps as several short filters, each of which meets evenly spaced inputs."""
    pieces = []
    for phase in (range(first, taps, stride) for first in range(min(stride, taps))):
        length = math.ceil(len(phase) / math.ceil(len(phase) / _MAX_TAPS))
        pieces += [phase[start : start + length] for start in range(0, len(phase), length)]
    return pieces


@cache
def _unstrided(outputs: int, taps: int) -> Scheme:
    count = outputs + taps - 1
    if taps == 1:
        return Scheme(np.eye(count), np.ones((count, 1)), np.eye(count))
    if outputs == 1:
        return Scheme(np.eye(count), np.eye(count), np.ones((1, count)))
    points = _finite_points(count)
    of_inputs, scales = np.zeros((count, count)), np.ones((count, 1))
    for i in range(count):
        others = points[np.arange(count - 1) != i]
        of_inputs[i, : len(others) + 1] = np.poly(others)[::-1]
        if i < len(points):
            scales[i] = np.prod(points[i] - others)

    def values(terms: int) -> Array:
        """At infinity, a polynomial's value is its leading coefficient."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Scheme(of_inputs.round(12), values(taps) / scales, values(outputs).T)


def _finite_points(count: int) -> Array:
    """With infinity they lie evenly around the projective line, which keeps errors small.

    Each is followed by its negative, and has few bits.
    """
    angles = np.arange(count - 2, 0, -2) * np.pi / (2 * count)
    positive = np.round(16 * np.tan(angles)) / 16
    return np.append(np.stack([positive, -positive], axis=1), [0.0] * (1 - count % 2))


def _factors(matrix: Array) -> tuple[Array, Array]:
    """Two rows that differ only in signs are the sum and the difference of two sparser ones."""
    halves, butterflies = matrix.copy(), np.eye(len(matrix))
    for i in range(len(matrix) - 1):
        a, b = halves[i : i + 2]
        if np.count_nonzero(a) > 2 and np.array_equal(abs(a), abs(b)):
            halves[i : i + 2] = (a + b) / 2, (a - b) / 2
            butterflies[i : i + 2, i : i + 2] = (1, 1), (1, -1)
    return halves, butterflies


def _as_stages(*matrices: Array) -> Stages:
    return tuple(
        tuple(tuple((i, factor) for i, factor in enumerate(row) if factor) for row in m.tolist())
        for m in matrices
    )
