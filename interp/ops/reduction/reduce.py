"""Reductions over a set of axes."""

import math
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from interp.ir.dims import Dim, at_least, maximum, minimum, product, unknown_dim
from interp.ir.dtypes import BOOL, FLOAT64, Array, finite_range, is_float, is_integer
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import extreme_along, widen
from interp.ops.gradients import Outputs
from interp.ops.layout.base import all_known, unknown_dims
from interp.ops.operator import Operator
from interp.ops.reduction.cumulative import CumProd
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_number
from interp.ops.tensor import Tensor, where


class Reduction(Operator):
    """No axes mean all of them, or with `noop_with_empty_axes` none."""

    takes_bool: ClassVar[bool] = False
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def axes(self, rank: int, axes: TensorType | None) -> tuple[int, ...]:
        """The reduced axes, in rising order."""
        chosen = [] if axes is None or axes.size == 0 else axes.as_ints()
        if chosen is None:
            raise Undetermined
        if not chosen and not self.noop_with_empty_axes:
            return tuple(range(rank))
        return tuple(sorted({checked_axis(axis, rank) for axis in chosen}))

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if not (self.takes_bool and x.dtype == BOOL):
            require_number(x)
        if axes is not None and axes.size != 0:
            require_integer(axes, "the axes")
            if axes.value is None and self.keepdims:
                return x.with_shape(1 if dim == 1 else unknown_dim() for dim in x.shape)
            if axes.value is None:  # More axes than there are must name some twice.
                rank = x.rank - axes.size
                return x.with_shape(unknown_dims(rank) if at_least(rank, 0) else None)
        reduced = self.axes(x.rank, axes)
        kept = (i for i in range(x.rank) if self.keepdims or i not in reduced)
        return x.with_shape(1 if i in reduced else x.shape[i] for i in kept)

    def axes_of(self, x: Tensor, axes: Tensor | None) -> tuple[int, ...]:
        return self.axes(x.rank, None if axes is None else axes.type)

    def with_axes(self, y: Tensor, x: Tensor, axes: Tensor | None) -> Tensor:
        """A result, or its gradient, shaped to broadcast against `x`."""
        reduced = self.axes_of(x, axes)
        return y if self.keepdims or not reduced else y.unsqueeze(*reduced)


class DirectReduction(Reduction):
    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        """Reduce `x`, which is never a narrow float, and drop those axes."""
        raise NotImplementedError

    def eval(self, x: Array, axes: Array | None = None) -> Array:
        reduced = self.axes(x.ndim, None if axes is None else TensorType.of(axes))
        result: Array = self.combine(widen(x), reduced).astype(x.dtype)
        return np.expand_dims(result, reduced) if self.keepdims else result

    def join(self, a: Dim, b: Dim) -> Dim:
        """The reduction of two sizes, where it is a size."""
        raise Undetermined

    def track(self, x: TensorType, axes: TensorType | None = None) -> Array:
        dims = all_known(x.as_dims())
        if not dims or len(self.axes(x.rank, axes)) < x.rank:
            raise Undetermined
        return np.full((1,) * x.rank * self.keepdims, reduce(self.join, dims), object)


def _sum(x: Array, axes: tuple[int, ...]) -> Any:
    """NumPy sums pairwise along the last axis only, so floats are summed in float64."""
    return x.sum(axes, dtype=FLOAT64 if is_float(x.dtype) else None)


@operator
class ReduceSum(DirectReduction):
    def join(self, a: Dim, b: Dim) -> Dim:
        return a + b

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        return _sum(x, axes)

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        return self.with_axes(out.grad, x, axes)


@operator
class ReduceMean(DirectReduction):
    """The mean of integers is truncated. That of no floats is NaN."""

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
        if is_integer(x.dtype):
            return (total - np.fmod(total, count)) // count
        return total / count

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        count = product(x.shape[axis] for axis in self.axes_of(x, axes))
        return self.with_axes(out.grad, x, axes).widened() / count


@operator
class ReduceProd(DirectReduction):
    def join(self, a: Dim, b: Dim) -> Dim:
        return a * b

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        return x.prod(axes)

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        """The product of the factors before each one and of those after it, which is right at 0."""
        reduced = self.axes_of(x, axes)
        order = [*(axis for axis in range(x.rank) if axis not in reduced), *reduced]
        moved = x.widened().transpose(*order)
        rows = moved.reshape(
            *moved.shape[: x.rank - len(reduced)], product(x.shape[i] for i in reduced)
        )
        before, after = (CumProd(exclusive=True, reverse=back)(rows, -1) for back in (False, True))
        others = (before * after).reshape(*moved.shape).transpose(*np.argsort(order).tolist())
        return self.with_axes(out.grad, x, axes).widened() * others


class ExtremeReduction(DirectReduction):
    takes_bool = True

    def beaten(self, x: Tensor, extreme: Tensor) -> Tensor:
        raise NotImplementedError

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        """Elements that tie share the gradient equally."""
        dy = self.with_axes(out.grad, x, axes).widened()
        lost = self.beaten(x, self.with_axes(out.value, x, axes))
        ties = (~lost).astype(dy.dtype).sum(self.axes_of(x, axes), keepdims=True)
        return where(lost, 0, dy / ties)


@operator
class ReduceMax(ExtremeReduction):
    def beaten(self, x: Tensor, extreme: Tensor) -> Tensor:
        return x < extreme

    def join(self, a: Dim, b: Dim) -> Dim:
        return maximum(a, b)

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        least = -np.inf if is_float(x.dtype) else finite_range(x.dtype)[0]
        return extreme_along(x, "max", axes, of_none=least)


@operator
class ReduceMin(ExtremeReduction):
    def beaten(self, x: Tensor, extreme: Tensor) -> Tensor:
        return x > extreme

    def join(self, a: Dim, b: Dim) -> Dim:
        return minimum(a, b)

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        greatest = np.inf if is_float(x.dtype) else finite_range(x.dtype)[1]
        return extreme_along(x, "min", axes, of_none=greatest)
