"""Running totals along an axis."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT64, Array, finite_range, is_float
from interp.ir.guards import assume_at_least
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import in_float32
from interp.ops.elementwise.arithmetic import Max
from interp.ops.elementwise.functions import Exp
from interp.ops.gradients import Outputs
from interp.ops.layout.pad import pad_to
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_float, require_number, require_rank, scalar_dim
from interp.ops.tensor import Tensor


class Cumulative(Operator):
    """A running total along an axis. An `exclusive` one leaves out the element at its position."""

    accumulate: ClassVar[Callable[..., Array]]
    neutral: ClassVar[int]
    in_float64: ClassVar[bool] = False
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        require_number(x)
        require_rank(x, 1, "the input", or_more=True)
        if isinstance(chosen := scalar_dim(axis, "the axis"), int):
            checked_axis(chosen, x.rank)
        return x

    @in_float32
    def eval(self, x: Array, axis: Array) -> Array:
        along, step = checked_axis(int(axis.item()), x.ndim), -1 if self.reverse else 1
        result = np.full_like(x, self.neutral, order="C")
        terms, totals = (np.moveaxis(y, along, 0)[::step] for y in (x, result))
        if self.exclusive:
            terms, totals = terms[:-1], totals[1:]
        dtype = FLOAT64 if self.in_float64 and is_float(x.dtype) else x.dtype
        totals[...] = type(self).accumulate(terms, 0, dtype)
        return result


@operator
class CumSum(Cumulative):
    accumulate, neutral = np.cumsum, 0
    in_float64 = True  # In float32, a long run of small terms would each be rounded away.

    def grad(self, out: Outputs, x: Tensor, axis: Tensor) -> Tensor:
        return self.replace(reverse=not self.reverse)(out.grad, axis)


@operator
class CumProd(Cumulative):
    accumulate, neutral = np.cumprod, 1

    def grad(self, out: Outputs, x: Tensor, axis: Tensor) -> Tensor:
        """Multiply the product before each factor by what follows it, never dividing by 0."""
        if axis.constant is None:
            raise Undetermined
        along = checked_axis(int(axis.constant.item()), x.rank)
        dy, x = (t.widened().flip(along) if self.reverse else t.widened() for t in (out.grad, x))
        terms = _shifted(dy, along, 1) if self.exclusive else dy
        later = _discounted_sums(terms, _shifted(x, along, 1), along)
        dx = CumProd(exclusive=True)(x, axis) * later
        return dx.flip(along) if self.reverse else dx


@operator
class LogCumSumExp(Operator):
    host_only = True
    axis: int = 0

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        checked_axis(self.axis, x.rank)
        return x

    def eval(self, x: Array) -> Array:
        # In float32, a long run of small terms would each be rounded away.
        return np.logaddexp.accumulate(x.astype(FLOAT64), self.axis).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        # No exponent is positive. The bound keeps a total of -∞ from giving ∞ - ∞.
        axis, y = checked_axis(self.axis, x.rank), out.value.widened()
        y = Max()(y, y.like(finite_range(y.dtype)[0]))
        decay = Exp()(y.narrow(axis, 0, -1) - y.narrow(axis, 1, x.shape[axis]))
        later = _discounted_sums(out.grad.widened(), pad_to(decay, axis, 0, x.shape[axis]), axis)
        return Exp()(x.widened() - y) * later


def _shifted(x: Tensor, axis: int, distance: Dim) -> Tensor:
    """Shift `x` towards the front of `axis` by `distance`, filling with zeros."""
    return pad_to(x.narrow(axis, distance, x.shape[axis]), axis, 0, x.shape[axis])


def _discounted_sums(terms: Tensor, factors: Tensor, axis: int) -> Tensor:
    """Solve `s[i] = terms[i] + factors[i] * s[i + 1]` by a parallel scan, in log(n) rounds."""
    rounds = next((n for n in range(63) if assume_at_least(2**n, terms.shape[axis])), None)
    if rounds is None:
        raise Undetermined
    for reach in (2**n for n in range(rounds)):
        terms = terms + factors * _shifted(terms, axis, reach)
        factors = factors * _shifted(factors, axis, reach)
    return terms
