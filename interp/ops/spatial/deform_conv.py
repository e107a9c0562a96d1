"""Deformable convolution."""

import math
from typing import Any

from interp.ir.dims import product
from interp.ir.dtypes import Array
from interp.ir.guards import require_at_least, require_divisible
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.control.tracing import deferred
from interp.ops.registry import operator
from interp.ops.rules import require_shape, same_dtype, types_of
from interp.ops.spatial.conv import Convolution, add_bias
from interp.ops.spatial.window import output_shape, tap_positions
from interp.ops.tensor import Tensor
from interp.ops.vision.interpolation import (
    interpolate,
    linear_taps,
    reduce_terms,
    stencil,
    weighted_terms,
    with_zeros_outside,
)


@operator
class DeformConv(Convolution):
    """A convolution whose taps are moved by `offset`, interpolated, and multiplied by `mask`."""

    offset_group: int = 1

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        offset: TensorType,
        bias: TensorType | None = None,
        mask: TensorType | None = None,
    ) -> TensorType:
        y = super().infer(x, w, bias)
        same_dtype(x, offset, mask)
        require_at_least(self.offset_group, 1, "offset_group")
        require_divisible(x.shape[1], self.offset_group, "the number of channels")
        taps = self.offset_group * product(w.shape[2:])
        require_shape(offset, y.with_dim(1, taps * (x.rank - 2)).shape, "offset")
        if mask is not None:
            require_shape(mask, y.with_dim(1, taps).shape, "mask")
        return y

    @in_float32
    def eval(
        self,
        x: Array,
        w: Array,
        offset: Array,
        bias: Array | None = None,
        mask: Array | None = None,
    ) -> Array:
        window: Any = self.window(*types_of(x, w))
        rank, kernel, sizes = len(window), w.shape[2:], output_shape(window)
        # Channels that share their offsets count as an image of their own.
        images = len(x) * self.offset_group
        grouped = x.reshape(images, x.shape[1] // self.offset_group, *x.shape[2:])
        offset = offset.reshape(images, math.prod(kernel), rank, *sizes)
        grid = array_module(x).indices((*kernel, *sizes), x.dtype)
        taps = []
        for i, axis in enumerate(window):
            regular = grid[rank + i] * axis.stride + grid[i] * axis.dilation - axis.before
            taps.append(linear_taps(regular + offset[:, :, i].reshape(images, *regular.shape)))
        columns = interpolate(*with_zeros_outside(grouped, taps))
        if mask is not None:
            columns = columns * mask.reshape(images, 1, *kernel, *sizes)
        y = self.apply_filters(w, columns.reshape(*x.shape[:2], *kernel, *sizes))
        return add_bias(y, bias)

    def decompose(self, *inputs: Tensor | None) -> list[Tensor]:
        return deferred(self._sampled, *inputs)

    def _sampled(
        self,
        x: Tensor,
        w: Tensor,
        offset: Tensor,
        bias: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        window, wide = self.window(x.type, w.type), x.widened()
        rank, points = len(window), (*w.shape[2:], *output_shape(window))
        images = x.shape[0] * self.offset_group
        offsets = offset.widened().reshape(images, *points[:rank], rank, *points[rank:])
        stencils = []
        for i, axis in enumerate(window):
            line = (size if j % rank == i else 1 for j, size in enumerate(points))
            regular = (tap_positions(axis) - axis.before).astype(wide.dtype).reshape(*line)
            taps = stencil(regular + offsets.take(i, 1 + rank))
            stencils.append(taps.with_zeros_outside(axis.size))
        grouped = wide.reshape(images, x.shape[1] // self.offset_group, *x.shape[2:])
        columns = reduce_terms(weighted_terms(grouped, stencils))
        if mask is not None:
            columns = columns * mask.widened().reshape(images, 1, *points)
        y = self.apply_filters(w.widened(), columns.reshape(*x.shape[:2], *points))
        return add_bias(y.astype(x.dtype), bias)
