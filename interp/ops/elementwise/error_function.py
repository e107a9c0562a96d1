"""The error function on float32 and float64 arrays, which NumPy lacks.

Two smooth factors of it are interpolated at Chebyshev points from the `math` module's values, on
first use. At these degrees rounding, not truncation, limits the accuracy.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, Array
from interp.ops.blas import call_blas

_CENTRE_DEGREE = {FLOAT32: 6, FLOAT64: 12}
_TAIL_DEGREE = {FLOAT32: 9, FLOAT64: 22}
_UNDERFLOW = 28.0
"""The argument from which erfc is 0 even in float64."""


def erf(x: Array) -> Array:
    size = abs(x)
    near = np.minimum(size, 1)
    centre = near * _approximate(_centre, _CENTRE_DEGREE[x.dtype], 2 * near * near - 1)
    return np.copysign(np.where(size < 1, centre, 1 - _tail_area(size)), x)


def erfc(x: Array) -> Array:
    """Return 1 - erf(x), without the cancellation for large x."""
    area = _tail_area(abs(x))
    return np.where(x < 0, 2 - area, area)


def _tail_area(size: Array) -> Array:
    size = np.minimum(size, _UNDERFLOW)
    shifted = size + 3
    factor = _approximate(_tail, _TAIL_DEGREE[size.dtype], (1.25 * size - 3) / shifted)
    return factor / shifted * np.exp(-size * size)


def _centre(u: float) -> float:
    """Return erf(x) / x, where u = 2x² - 1."""
    x = math.sqrt((u + 1) / 2)
    return math.erf(x) / x


def _tail(u: float) -> float:
    """Return erfc(x) exp(x²) (x + 3), where u = (1.25x - 3) / (x + 3) maps [0, 24] to [-1, 1]."""
    x = 3 * (1 + u) / (1.25 - u)
    # The square of a 24-bit number is exact, so exp has no rounding error to amplify.
    head = float(np.float32(x))
    return math.erfc(x) * math.exp(head * head) * math.exp((x - head) * (x + head)) * (x + 3)


def _approximate(function: Callable[[float], float], degree: int, u: Array) -> Array:
    """Evaluate at `u` the polynomial that interpolates `function` on [-1, 1]."""
    highest, *others = _coefficients(function, degree)
    total = np.full_like(u, highest)
    for coefficient in others:
        total *= u
        total += coefficient
    return total


@cache
def _coefficients(function: Callable[[float], float], degree: int) -> list[float]:
    points = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    values = np.array([function(u) for u in points])
    return list(call_blas(np.linalg.solve, np.vander(points), values).tolist())
