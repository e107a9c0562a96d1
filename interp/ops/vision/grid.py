"""Sampling an image at the points of a grid, and making such grids."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from interp.ir.dims import Dim, maximum, product
from interp.ir.dtypes import INT64, Array
from interp.ir.guards import require_at_least, require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32, widen
from interp.ops.blas import matmul
from interp.ops.control.tracing import Numbers, deferred
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_float, require_rank, require_shape
from interp.ops.tensor import Tensor, concat, full, where
from interp.ops.vision.interpolation import (
    Stencil,
    Taps,
    as_float,
    cubic_taps,
    gather_points,
    interpolate,
    linear_taps,
    nearest_taps,
    reduce_terms,
    require_interpolable,
    saturate,
    stencil,
    weighted_terms,
    with_zeros_outside,
)
from interp.support.errors import ShapeError


@operator
class GridSample(Operator):
    """Sampling at points whose coordinates run from -1 to 1, with the last axis first."""

    align_corners: bool = False
    mode: Literal["linear", "nearest", "cubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        require_interpolable(x, self.mode)
        require_float(grid, "the grid")
        require_rank(x, 3, "X", or_more=True)
        require_rank(grid, x.rank, "the grid")
        shape = (x.shape[0], *grid.shape[1:-1], x.rank - 2)
        batch, *points, _ = require_shape(grid, shape, "the grid")
        if (padding := self.padding_mode) != "zeros":
            for size in x.shape[2:]:
                require_at_least(size, 1, f"for {padding} padding, each size of the image")
        return x.with_shape((batch, x.shape[1], *points))

    def eval(self, x: Array, grid: Array) -> Array:
        coordinates = np.moveaxis(widen(grid), -1, 0)[::-1]
        taps = list(map(self._taps, coordinates, x.shape[2:]))
        if self.padding_mode == "zeros":
            x, taps = with_zeros_outside(x, taps)
        if self.mode == "nearest":
            return gather_points(x, [axis.indices[..., 0] for axis in taps])
        return saturate(interpolate(as_float(x), taps), x.dtype)

    def _positions(self, coordinates: Numbers, size: Any) -> Numbers:
        if self.align_corners:
            return (coordinates + 1) / 2 * (size - 1)
        return ((coordinates + 1) * size - 1) / 2

    def _taps(self, coordinates: Array, size: int) -> Taps:
        positions = self._positions(coordinates, size)
        if self.mode == "nearest":
            taps = nearest_taps(np.rint(positions))
        else:
            taps = linear_taps(positions) if self.mode == "linear" else cubic_taps(positions)
        if self.padding_mode == "reflection":
            return Taps(self._reflected(taps.indices, size, np.where), taps.weights)
        return taps.clamped(size) if self.padding_mode == "border" else taps

    def _reflected(self, indices: Numbers, size: Any, choose: Callable[..., Numbers]) -> Numbers:
        """Reflect indices about the centres of the end elements, or about their outer edges."""
        edge = 0 if self.align_corners else 1
        period: Any = maximum(2 * (size - 1 + edge), 1)
        indices = indices % period
        return choose(indices < size, indices, -indices + (period - edge))

    def decompose(self, x: Tensor, grid: Tensor) -> list[Tensor]:
        return deferred(self._sampled, x, grid)

    def _sampled(self, x: Tensor, grid: Tensor) -> Tensor:
        points, sizes = grid.widened(), enumerate(x.shape[2:], start=1)
        stencils = [self._stencil(points.take(-axis, -1), size) for axis, size in sizes]
        return reduce_terms(weighted_terms(x.widened(), stencils)).astype(x.dtype)

    def _stencil(self, coordinates: Tensor, size: Dim) -> Stencil:
        taps = stencil(self._positions(coordinates, size), self.mode)
        if self.padding_mode == "reflection":
            return Stencil(self._reflected(taps.indices, size, where), taps.weights)
        is_border = self.padding_mode == "border"
        return taps.clamped(size) if is_border else taps.with_zeros_outside(size)


@operator
class AffineGrid(Operator):
    """The points of an image of shape `size`, moved by each matrix in `theta`."""

    align_corners: bool = False

    def infer(self, theta: TensorType, size: TensorType) -> TensorType:
        require_float(theta, "theta")
        require_dtype(size, INT64, "size")
        require_rank(size, 1, "size")
        sizes = size.as_shape()
        if len(sizes) not in (4, 5):
            raise ShapeError(f"size must have 4 or 5 elements, but has {len(sizes)}")
        require_rank(theta, 3, "theta")
        rank, batch = len(sizes) - 2, theta.shape[0]
        require_shape(theta, (batch, rank, rank + 1), "theta")
        if size.as_dims()[0] is not None:
            require_equal(batch, sizes[0], "the batch sizes in theta and size")
        return theta.with_shape((batch, *sizes[2:], rank))

    @in_float32
    def eval(self, theta: Array, size: Array) -> Array:
        xp, sizes = array_module(theta), size.tolist()[2:]
        lines = [(2 * xp.arange(n) + 1 - n) / max(n - self.align_corners, 1) for n in sizes]
        points = np.stack([*xp.meshgrid(*lines, indexing="ij")[::-1], xp.ones(sizes)], -1)
        moved = matmul(points.reshape(-1, len(sizes) + 1), theta.swapaxes(1, 2))
        return moved.reshape(len(theta), *sizes, len(sizes)).astype(theta.dtype)

    def grad(self, out: Outputs, theta: Tensor, size: Tensor) -> Tensor:
        dy = out.grad.widened()
        (batch, *sizes, _), count = dy.shape, product(dy.shape[1:-1])
        rank = len(sizes)
        identity = np.eye(rank, rank + 1, dtype=dy.dtype)[None]
        points = self(identity, [1, 1, *sizes]).reshape(count, rank)
        points = concat([points, full([count, 1], 1, dy.dtype)], 1)
        return dy.reshape(batch, count, rank).swapaxes(1, 2) @ points
