"""Reductions over a set of axes, and ArgMax and ArgMin."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np

from interp.ir.dims import Dim, at_least, maximum, minimum, product, unknown_dim
from interp.ir.dtypes import BOOL, FLOAT64, INT64, Array, finite_range, is_float, is_integer
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import extreme_along, widen
from interp.ops.elementwise.functions import Exp, Log, Sqrt
from interp.ops.gradients import Outputs
from interp.ops.layout.base import all_known, unknown_dims
from interp.ops.operator import Operator
from interp.ops.reduction.cumulative import CumProd
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_number, require_real, types_of
from interp.ops.tensor import Tensor, where


class Reduction(Operator):
    """A reduction over `axes`. No axes mean all of them, or with `noop_with_empty_axes` none."""

    takes_bool: ClassVar[bool] = False
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def axes(self, rank: int, axes: TensorType | None) -> tuple[int, ...]:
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
        return self.axes(x.rank, *types_of(axes))

    def with_axes(self, y: Tensor, x: Tensor, axes: Tensor | None) -> Tensor:
        """Restore the reduced axes of a result or its gradient, so that it broadcasts to `x`."""
        reduced = self.axes_of(x, axes)
        return y if self.keepdims or not reduced else y.unsqueeze(*reduced)


class DirectReduction(Reduction):
    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        """Reduce `x`, which is never a narrow float, and drop those axes."""
        raise NotImplementedError

    def eval(self, x: Array, axes: Array | None = None) -> Array:
        reduced = self.axes(x.ndim, *types_of(axes))
        result: Array = self.combine(widen(x), reduced).astype(x.dtype)
        return np.expand_dims(result, reduced) if self.keepdims else result

    def combine_dims(self, a: Dim, b: Dim) -> Dim:
        """Reduce two dims, if the result can be written as a dim."""
        raise Undetermined

    def track(self, x: TensorType, axes: TensorType | None = None) -> Array:
        dims = all_known(x.as_dims())
        if not dims or len(self.axes(x.rank, axes)) < x.rank:
            raise Undetermined
        return np.full((1,) * x.rank * self.keepdims, reduce(self.combine_dims, dims), object)


def _sum(x: Array, axes: tuple[int, ...]) -> Any:
    """Sum floats in float64, since NumPy sums pairwise along the last axis only."""
    return x.sum(axes, dtype=FLOAT64 if is_float(x.dtype) else None)


@operator
class ReduceSum(DirectReduction):
    def combine_dims(self, a: Dim, b: Dim) -> Dim:
        return a + b

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        return _sum(x, axes)

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        return self.with_axes(out.grad, x, axes)


@operator
class ReduceMean(DirectReduction):
    """The mean. That of integers is truncated, and that of no floats is NaN."""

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
    def combine_dims(self, a: Dim, b: Dim) -> Dim:
        return a * b

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        return x.prod(axes)

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        """Multiply the factors before each element by those after it, which is right at 0 too."""
        reduced = self.axes_of(x, axes)
        order = [*(axis for axis in range(x.rank) if axis not in reduced), *reduced]
        moved = x.widened().transpose(*order)
        kept = moved.shape[: x.rank - len(reduced)]
        rows = moved.reshape(*kept, product(x.shape[i] for i in reduced))
        before, after = (CumProd(exclusive=True, reverse=back)(rows, -1) for back in (False, True))
        others = (before * after).reshape(*moved.shape).transpose(*np.argsort(order).tolist())
        return self.with_axes(out.grad, x, axes).widened() * others


class ExtremeReduction(DirectReduction):
    takes_bool = True
    extreme: ClassVar[Literal["min", "max"]]

    def combine(self, x: Array, axes: tuple[int, ...]) -> Any:
        low, high = (-np.inf, np.inf) if is_float(x.dtype) else finite_range(x.dtype)
        return extreme_along(x, self.extreme, axes, of_none=low if self.extreme == "max" else high)

    def combine_dims(self, a: Dim, b: Dim) -> Dim:
        return maximum(a, b) if self.extreme == "max" else minimum(a, b)

    def beaten(self, x: Tensor, result: Tensor) -> Tensor:
        return x < result if self.extreme == "max" else x > result

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        # Elements that tie share the gradient equally.
        dy = self.with_axes(out.grad, x, axes).widened()
        lost = self.beaten(x, self.with_axes(out.value, x, axes))
        ties = (~lost).astype(dy.dtype).sum(self.axes_of(x, axes), keepdims=True)
        return where(lost, 0, dy / ties)


@operator
class ReduceMax(ExtremeReduction):
    extreme = "max"


@operator
class ReduceMin(ExtremeReduction):
    extreme = "min"


class ArgReduction(Operator):
    """The index of an extreme along an axis. NaN wins, as it does in ReduceMax and ReduceMin."""

    find: ClassVar[Callable[..., Array]]
    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_real(x)
        axis = checked_axis(self.axis, x.rank)
        require_at_least(x.shape[axis], 1, f"the size of axis {axis}")
        return (x.with_dim(axis, 1) if self.keepdims else x.without_axis(axis)).with_dtype(INT64)

    def eval(self, x: Array) -> Array:
        searched = widen(np.flip(x, self.axis) if self.select_last_index else x)
        found = type(self).find(searched, self.axis, keepdims=self.keepdims).astype(INT64)
        return x.shape[self.axis] - 1 - found if self.select_last_index else found


@operator
class ArgMax(ArgReduction):
    find = np.argmax


@operator
class ArgMin(ArgReduction):
    find = np.argmin


class CompositeReduction(Reduction):
    """`g(sum(f(x)))`, where f and g apply even over no axes. Integers are truncated."""

    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Reduce `x`, which is never a narrow float, and keep those axes."""
        raise NotImplementedError

    def expand(self, x: Tensor, axes: Tensor | None = None) -> Tensor:
        reduced = self.axes_of(x, axes)
        y = self.combine(x.widened(), reduced).astype(x.dtype)
        return y if self.keepdims or not reduced else y.squeeze(*reduced)


def _as_float(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(FLOAT64)


@operator
class ReduceL1(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return abs(x).sum(axes, keepdims=True)


@operator
class ReduceSumSquare(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return (x * x).sum(axes, keepdims=True)


@operator
class ReduceL2(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return Sqrt()(ReduceSumSquare().combine(_as_float(x), axes))

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        # A norm of 0 has the gradient 0, as for Abs.
        dy, norm = (self.with_axes(y, x, axes).widened() for y in (out.grad, out.value))
        return dy * (x.widened() / where(norm.equals(0), 1, norm))


@operator
class ReduceLogSum(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return Log()(_as_float(x).sum(axes, keepdims=True))


@operator
class ReduceLogSumExp(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        powers, shift = _shifted_powers(_as_float(x), axes)
        return Log()(powers.sum(axes, keepdims=True)) + shift

    def grad(self, out: Outputs, x: Tensor, axes: Tensor | None = None) -> Tensor:
        # `out.value` is not used, since in a large one the logarithm is rounded away.
        reduced = self.axes_of(x, axes)
        powers, _ = _shifted_powers(x.widened(), reduced)
        dy = self.with_axes(out.grad, x, axes).widened()
        return powers * (dy / powers.sum(reduced, keepdims=True))


def _shifted_powers(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return exp(x - shift) and the shift: the maximum, against overflow, or 0 if not finite."""
    peak = x.max(axes, keepdims=True)
    shift = where(abs(peak) < math.inf, peak, 0)
    return Exp()(x - shift), shift
