"""Interpolation at given points, in a graph, so that it is differentiable in both."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from interp.ir.dims import Dim, product
from interp.ir.dtypes import BOOL, INT64
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Floor, Round
from interp.ops.elementwise.logic import IsNaN
from interp.ops.layout.sizes import Range
from interp.ops.reduction.reduce import ArgMax
from interp.ops.tensor import Tensor, full, where
from interp.ops.vision.interpolation import FAR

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
    finite = clipped(where(IsNaN()(positions), -FAR, positions), -FAR, FAR).unsqueeze(-1)
    if mode == "nearest":
        return Stencil(Round()(finite).astype(INT64), full(finite.shape, 1, finite.dtype))
    below, rows = Floor()(finite), np.array(_POLYNOMIALS[mode], finite.dtype)
    weights = reduce(lambda w, row: w * (finite - below) + row, rows[1:], finite.like(rows[0]))
    return Stencil(below.astype(INT64) + np.arange(len(rows)) + (1 - len(rows) // 2), weights)


def weighted_terms(x: Tensor, stencils: Sequence[Stencil], images: Tensor | None = None) -> Tensor:
    """[*points, taps, channels], from [batch, channels, *spatial] and a stencil for each axis.

    The stencils' points broadcast. Their first axis is the batch, or says which of `images`.
    """
    batch, channels, *sizes = x.shape
    images = Range()(0, batch, 1) if images is None else images.astype(INT64)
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


def combined(terms: Tensor, *, greatest: bool = False) -> Tensor:
    """The sum of `weighted_terms`, or the first greatest of them, with the channels on axis 1."""
    if greatest:
        taps = Range()(0, terms.shape[-2], 1).unsqueeze(1)
        terms = where(ArgMax(axis=-2)(terms).equals(taps), terms, 0)
    y = terms.sum(-2)
    return y.transpose(0, y.rank - 1, *range(1, y.rank - 1))
