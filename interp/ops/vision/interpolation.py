"""Values between the elements of an axis, as weighted sums of their neighbours."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from interp.ir.dtypes import FLOAT64, INT64, Array, DType, finite_range, is_integer
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, sum_dtype, widen, zeros_like
from interp.ops.rules import require_number
from interp.support.deadline import interruptible

FAR = 2.0**40
"""Outside every image, yet well inside int64. Positions that are not finite are moved here."""


class Taps(NamedTuple):
    """Which elements make up each sample, and how much each counts. Both are [..., taps]."""

    indices: Array
    weights: Array

    def clamped(self, size: int) -> "Taps":
        """With the nearest edge standing in for what is outside."""
        return Taps(self.indices.clip(0, size - 1), self.weights)

    def inside(self, size: int) -> Array:
        return (self.indices >= 0) & (self.indices < size)

    def normalized(self) -> "Taps":
        total = self.weights.sum(-1, keepdims=True)
        return Taps(self.indices, self.weights / np.where(total == 0, 1, total))

    def without_zeros(self) -> "Taps":
        """Return the same samples with no weight of 0, which would turn an infinity into NaN.

        The taps that had one read the heaviest tap's element instead, and share its weight.
        """
        heaviest = abs(self.weights).argmax(-1, keepdims=True)
        index, weight = (np.take_along_axis(part, heaviest, -1) for part in self)
        joins = (self.weights == 0) | (np.arange(self.weights.shape[-1]) == heaviest)
        share = weight / joins.sum(-1, keepdims=True)
        return Taps(np.where(joins, index, self.indices), np.where(joins, share, self.weights))

    def weighted_sum(self, x: Array, axis: int) -> Array:
        """Replace `axis` by the samples."""
        terms = self.weigh(x, axis)
        total: Array = terms.sum(axis, sum_dtype(x.dtype, terms.shape[axis]))
        return total.astype(x.dtype, copy=False)

    def weigh(self, x: Array, axis: int) -> Array:
        """Replace `axis` by two, taps and samples, which hold the terms of each sample."""
        xp = array_module(x)
        weights = xp.asarray(self.weights.T, x.real.dtype)
        trailing = (1,) * (x.ndim - axis - 1)
        return x.take(xp.asarray(self.indices.T), axis) * weights.reshape(weights.shape + trailing)


def nearest_taps(rounded: Array) -> Taps:
    indices = _finite(rounded).astype(INT64)[..., None]
    return Taps(indices, np.ones_like(indices, rounded.dtype))


def linear_taps(positions: Array, stretch: float = 1) -> Taps:
    """A triangle filter, which `stretch` widens."""
    indices, distances = _neighbours(positions, 1, stretch)
    return Taps(indices, np.maximum(1 - distances, 0))


def cubic_taps(positions: Array, a: float = -0.75, stretch: float = 1) -> Taps:
    """The filter of Keys, "Cubic convolution interpolation" (1981), equation 4."""
    indices, d = _neighbours(positions, 2, stretch)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) ** 2
    return Taps(indices, np.where(d <= 1, near, np.where(d < 2, far, 0)))


def _neighbours(positions: Array, radius: int, stretch: float) -> tuple[Array, Array]:
    """The elements under a filter, and their distances from its centre before it is stretched."""
    positions = _finite(positions)[..., None]
    reach = math.ceil(radius * stretch)
    steps = array_module(positions).arange(1 - reach, reach + 1)
    below = np.floor(positions)
    distances = np.abs(steps.astype(positions.dtype) - (positions - below))
    return below.astype(INT64) + steps, distances / stretch


def _finite(positions: Array) -> Array:
    return np.where(np.isnan(positions), -FAR, positions).clip(-FAR, FAR)


def with_zeros_outside(x: Array, taps: Sequence[Taps]) -> tuple[Array, list[Taps]]:
    """Add a zero to the end of each spatial axis, and point the taps that fall outside at it.

    A weight of 0 would not do, since it turns an infinity at the edge into NaN.
    """
    sizes = x.shape[2:]
    padded = zeros_like(x, (*x.shape[:2], *(size + 1 for size in sizes)))
    padded[tuple(slice(size) for size in x.shape)] = x
    pairs = zip(taps, sizes, strict=True)
    return padded, [Taps(np.where(t.inside(n), t.indices, n), t.weights) for t, n in pairs]


def pick(x: Array, indices: Sequence[Array]) -> Array:
    """From [batch, channels, *spatial], the places that [batch, ...] indices name, one per axis."""
    batch = array_module(x).arange(len(x)).reshape(len(x), *(1,) * (indices[0].ndim - 1))
    return np.moveaxis(np.moveaxis(x, 1, -1)[batch, *indices], -1, 1)


def blend(x: Array, taps: Sequence[Taps]) -> Array:
    """`pick` every combination of the axes' taps, and sum them by the products of the weights."""
    by_tap = (zip(*(np.moveaxis(part, -1, 0) for part in axis), strict=True) for axis in taps)
    total = array_module(x).zeros((), x.dtype)
    for corner in interruptible(product(*by_tap)):
        indices, weights = zip(*corner, strict=True)
        total = total + pick(x, indices) * reduce(np.multiply, weights)[:, None]
    return total


def require_blendable(x: TensorType, mode: str) -> None:
    if mode != "nearest":
        require_number(x, f"the input of {mode} interpolation")


def blendable(x: Array) -> Array:
    return x.astype(FLOAT64) if is_integer(x.dtype) else widen(x)


def saturated(y: Array, dtype: DType) -> Array:
    """Convert a blend back. Cubic filters overshoot, which must not wrap an integer around."""
    if not is_integer(dtype):
        return y.astype(dtype, copy=False)
    least, greatest = finite_range(dtype)
    return np.where(y >= greatest, dtype.type(greatest), np.maximum(y, least).astype(dtype))
