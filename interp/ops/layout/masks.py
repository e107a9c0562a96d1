"""Operators that choose between two values by an element's position."""

import math

from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import INT64, DType, is_integer
from interp.ir.guards import require_at_least, require_equal
from interp.ir.types import TensorType
from interp.ops.layout.base import zero_of
from interp.ops.layout.gather import Gather
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_rank, require_real, require_single, scalar_dim
from interp.ops.tensor import Tensor, where
from interp.support.errors import ShapeError


def _diagonals(rows: Dim, columns: Dim) -> Tensor:
    """Return each matrix element's diagonal: 0 for the main one, positive above."""
    return arange(columns) - arange(rows).unsqueeze(1)


@operator
class Trilu(Operator):
    """The triangle of each matrix from diagonal `k` upwards, or downwards, with zeros elsewhere."""

    upper: bool = True

    def infer(self, x: TensorType, k: TensorType | None = None) -> TensorType:
        require_rank(x, 2, "the input", or_more=True)
        if k is not None:
            scalar_dim(k, "k")
        return x

    def expand(self, x: Tensor, k: Tensor | None = None) -> Tensor:
        diagonals = _diagonals(*x.shape[-2:])
        edge = 0 if k is None else k.reshape().astype(INT64)
        return where(diagonals >= edge if self.upper else diagonals <= edge, x, zero_of(x.dtype))


@operator
class EyeLike(Operator):
    dtype: DType | None = None
    k: int = 0

    def expand(self, x: Tensor) -> Tensor:
        require_rank(x.type, 2, "the input")
        dtype = x.dtype if self.dtype is None else self.dtype
        return _diagonals(*x.shape).equals(self.k).astype(dtype)

    simplify = expand  # Only the type of `x` matters, so the result can be folded.


@operator
class OneHot(Operator):
    """One-hot encoding. A negative index counts from the end; one out of range turns nothing on."""

    axis: int = -1

    def infer(self, indices: TensorType, depth: TensorType, values: TensorType) -> TensorType:
        require_real(indices, "the indices")
        require_equal(values.size, 2, "the number of values and 2")
        shape = list(indices.shape)
        shape.insert(checked_axis(self.axis, indices.rank + 1), _class_count(depth))
        return values.with_shape(shape)

    def expand(self, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
        axis = checked_axis(self.axis, indices.rank + 1)
        count = depth.reshape().astype(INT64)
        classes = arange(count).reshape(-1, *[1] * (indices.rank - axis))
        chosen = indices.astype(INT64).unsqueeze(axis)
        hot = where(chosen < 0, chosen + count, chosen).equals(classes)
        off, on = (Gather()(values.reshape(2), index) for index in range(2))
        return where(hot, on, off)


def _class_count(depth: TensorType) -> Dim:
    require_real(depth, "depth")
    require_single(depth, "depth")
    if is_integer(depth.dtype) and depth.entries is not None:
        (count,) = depth.as_shape()
    elif depth.value is None:
        return unknown_dim()
    elif math.isfinite(number := depth.value.item()):
        count = int(number)
    else:
        raise ShapeError(f"depth must be finite, but is {number}")
    require_at_least(count, 1, "depth")
    return count
