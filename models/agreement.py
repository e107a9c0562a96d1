"""How closely two engines' outputs agree."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.inputs import Feeds

TOLERANCE = 1e-4
"""The relative error that float32 arithmetic in another order stays under."""


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The L2 norm of the difference over that of `expected`.

    It is infinite if the dtypes or shapes differ, if there is a NaN, or if values that are not
    floats differ at all.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    if np.array_equal(actual, expected):
        return 0.0
    if expected.dtype.kind != "f":
        return math.inf
    wide = expected.astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = float(np.linalg.norm(actual - wide) / np.linalg.norm(wide))
    return math.inf if math.isnan(error) else error


def gradient_disagreements(actual: Feeds, expected: Feeds) -> dict[str, float]:
    """As `disagreements`, within 1e-3.

    Some gradients, such as that of attention's key bias, are zero but for rounding. Of those, both
    sides must be negligible beside the largest gradient.
    """
    noise = 1e-6 * max(np.linalg.norm(array) for array in expected.values())

    def is_zero(name: str) -> bool:
        return name in actual and all(np.linalg.norm(x[name]) < noise for x in (actual, expected))

    return disagreements(actual, {k: x for k, x in expected.items() if not is_zero(k)}, 1e-3)


def disagreements(actual: Feeds, expected: Feeds, tolerance: float = TOLERANCE) -> dict[str, float]:
    """The relative error of each expected output that is missing or not within `tolerance`."""
    errors = {
        name: relative_error(actual[name], array) if name in actual else math.inf
        for name, array in expected.items()
    }
    return {name: error for name, error in errors.items() if error >= tolerance}
