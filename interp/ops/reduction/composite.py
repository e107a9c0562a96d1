"""Reductions that are a sum between two elementwise functions."""

import math

from interp.ir.dtypes import FLOAT64, is_float
from interp.ops.elementwise.functions import Exp, Log, Sqrt
from interp.ops.gradients import Outputs
from interp.ops.reduction.reduce import Reduction
from interp.ops.registry import operator
from interp.ops.tensor import Tensor, where


class CompositeReduction(Reduction):
    """Over no axes, the functions are still applied. Integer results are truncated."""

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
        """A norm of 0 passes nothing back, like Abs."""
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
        """The result is not used, since a large one has rounded the logarithm away."""
        reduced = self.axes_of(x, axes)
        powers, _ = _shifted_powers(x.widened(), reduced)
        dy = self.with_axes(out.grad, x, axes).widened()
        return powers * (dy / powers.sum(reduced, keepdims=True))


def _shifted_powers(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Taking out the maximum prevents overflow. An infinite one would give NaN, so it stays."""
    peak = x.max(axes, keepdims=True)
    shift = where(abs(peak) < math.inf, peak, 0)
    return Exp()(x - shift), shift
