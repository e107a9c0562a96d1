"""Interpolation, on arrays (`Taps`) and in a graph (`Stencil`), where it can be differentiated."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from interp.ir.dims import Dim, product
from interp.ir.dtypes import BOOL, FLOAT64, INT64, Array, DType, finite_range, is_integer
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, sum_dtype, widen, zeros_like
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Floor, Round
from interp.ops.elementwise.logic import IsNaN
from interp.ops.layout.sizes import arange
from interp.ops.reduction.reduce import ArgMax
from interp.ops.rules import require_number
from interp.ops.tensor import Tensor, full, where
from interp.support.deadline import interruptible

_FAR = 2.0**40
"""What replaces a position that is not finite: outside every image, inside int64."""


class Taps(NamedTuple):
    """The elements that make up each sample, and their weights. Both are [..., taps]."""

    indices: Array
    weights: Array

    def clamped(self, size: int) -> "Taps":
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
    """Return the taps of a triangle filter, which `stretch` widens."""
    indices, distances = _neighbours(positions, 1, stretch)
    return Taps(indices, np.maximum(1 - distances, 0))


def cubic_taps(positions: Array, a: float = -0.75, stretch: float = 1) -> Taps:
    """Return the taps of Keys's filter: "Cubic convolution interpolation" (1981), equation 4."""
    indices, d = _neighbours(positions, 2, stretch)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) ** 2
    return Taps(indices, np.where(d <= 1, near, np.where(d < 2, far, 0)))


def _neighbours(positions: Array, radius: int, stretch: float) -> tuple[Array, Array]:
    """Return the elements under a filter, and their distances from its centre over `stretch`."""
    positions = _finite(positions)[..., None]
    reach = math.ceil(radius * stretch)
    steps = array_module(positions).arange(1 - reach, reach + 1)
    below = np.floor(positions)
    distances = np.abs(steps.astype(positions.dtype) - (positions - below))
    return below.astype(INT64) + steps, distances / stretch


def _finite(positions: Array) -> Array:
    return np.where(np.isnan(positions), -_FAR, positions).clip(-_FAR, _FAR)


def with_zeros_outside(x: Array, taps: Sequence[Taps]) -> tuple[Array, list[Taps]]:
    """Add a zero to the end of each spatial axis, and point the taps that fall outside at it.

    A weight of 0 would not do, since it turns an infinity at the edge into NaN.
    """
    sizes = x.shape[2:]
    padded = zeros_like(x, (*x.shape[:2], *(size + 1 for size in sizes)))
    padded[tuple(slice(size) for size in x.shape)] = x
    pairs = zip(taps, sizes, strict=True)
    return padded, [Taps(np.where(t.inside(n), t.indices, n), t.weights) for t, n in pairs]


def gather_points(x: Array, indices: Sequence[Array]) -> Array:
    """Gather from [batch, channels, *spatial], by indices of [batch, ...] for each spatial axis."""
    batch = array_module(x).arange(len(x)).reshape(len(x), *(1,) * (indices[0].ndim - 1))
    return np.moveaxis(np.moveaxis(x, 1, -1)[batch, *indices], -1, 1)


def interpolate(x: Array, taps: Sequence[Taps]) -> Array:
    """Gather every combination of the axes' taps, and sum them by the products of their weights."""
    by_tap = (zip(*(np.moveaxis(part, -1, 0) for part in axis), strict=True) for axis in taps)
    total = array_module(x).zeros((), x.dtype)
    for corner in interruptible(itertools.product(*by_tap)):
        indices, weights = zip(*corner, strict=True)
        total = total + gather_points(x, indices) * reduce(np.multiply, weights)[:, None]
    return total


def require_interpolable(x: TensorType, mode: str) -> None:
    if mode != "nearest":
        require_number(x, f"the input of {mode} interpolation")


def as_float(x: Array) -> Array:
    return x.astype(FLOAT64) if is_integer(x.dtype) else widen(x)


def saturate(y: Array, dtype: DType) -> Array:
    """Cast with saturation. Cubic filters overshoot, which must not wrap an integer around."""
    if not is_integer(dtype):
        return y.astype(dtype, copy=False)
    least, greatest = finite_range(dtype)
    return np.where(y >= greatest, dtype.type(greatest), np.maximum(y, least).astype(dtype))


_POLYNOMIALS = {
    "linear": [[-1, 1], [1, 0]],
    "cubic": [
        [-0.75, 1.25, -1.25, 0.75],
        [1.5, -2.25, 1.5, -0.75],
        [-0.75, 0, 0.75, 0],
        [0, 1, 0, 0],
    ],
}
"""Each tap's weight, by falling powers of the distance from the element below the point."""


class Stencil(NamedTuple):
    """`Taps`, as tensors. The index -1 reads a 0: a weight of 0 would turn an infinity into NaN."""

    indices: Tensor
    weights: Tensor

    def clamped(self, size: Dim) -> "Stencil":
        return Stencil(clipped(self.indices, 0, size - 1), self.weights)

    def with_zeros_outside(self, size: Dim) -> "Stencil":
        inside = (self.indices >= 0) & (self.indices < size)
        return Stencil(where(inside, self.indices, -1), self.weights)


def clipped(x: Tensor, least: Dim | float, most: Dim | float | None = None) -> Tensor:
    return Clip()(x, x.like(least), None if most is None else x.like(most))


def stencil(positions: Tensor, mode: str = "linear") -> Stencil:
    finite = clipped(where(IsNaN()(positions), -_FAR, positions), -_FAR, _FAR).unsqueeze(-1)
    if mode == "nearest":
        return Stencil(Round()(finite).astype(INT64), full(finite.shape, 1, finite.dtype))
    below, rows = Floor()(finite), np.array(_POLYNOMIALS[mode], finite.dtype)
    weights = reduce(lambda w, row: w * (finite - below) + row, rows[1:], finite.like(rows[0]))
    return Stencil(below.astype(INT64) + np.arange(len(rows)) + (1 - len(rows) // 2), weights)


def weighted_terms(x: Tensor, stencils: Sequence[Stencil], images: Tensor | None = None) -> Tensor:
    """Return [*points, taps, channels] of [batch, channels, *spatial], by a stencil for each axis.

    The stencils' points broadcast. Their first axis is the batch, or says which of `images`.
    """
    batch, channels, *sizes = x.shape
    images = arange(batch) if images is None else images.astype(INT64)
    indices = images.unsqueeze(*range(1, stencils[0].indices.rank))
    weights, inside = full(indices.shape, 1, x.dtype), full(indices.shape, True, BOOL)
    for (along, shares), size in zip(stencils, sizes, strict=True):
        indices = _merged(indices.unsqueeze(-1) * size + clipped(along, 0).unsqueeze(-2))
        inside = _merged(inside.unsqueeze(-1) & (along >= 0).unsqueeze(-2))
        weights = _merged(weights.unsqueeze(-1) * shares.astype(x.dtype).unsqueeze(-2))
    if 0 in sizes:
        return full((*indices.shape, channels), 0, x.dtype)
    pixels = x.transpose(0, *range(2, x.rank), 1).reshape(batch * product(sizes), channels)
    return where(inside.unsqueeze(-1), pixels.take(indices, 0), 0) * weights.unsqueeze(-1)


def _merged(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:-2], product(x.shape[-2:]))


def reduce_terms(terms: Tensor, *, greatest: bool = False) -> Tensor:
    """Return the sum of `weighted_terms`, or the first greatest, with the channels on axis 1."""
    if greatest:
        taps = arange(terms.shape[-2]).unsqueeze(1)
        terms = where(ArgMax(axis=-2)(terms).equals(taps), terms, 0)
    y = terms.sum(-2)
    return y.transpose(0, y.rank - 1, *range(1, y.rank - 1))
