"""Reductions that are a sum between two elementwise functions."""

import math

from interp.ir.dtypes import FLOAT64, is_float
from interp.ops.elementwise.functions import Exp, Log, Sqrt
from interp.ops.reduction.reduce import Reduction
from interp.ops.registry import operator
from interp.ops.tensor import Tensor, where


class CompositeReduction(Reduction):
    """Over no axes, the functions are still applied. Integer results are truncated."""

    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Reduce `x`, which is never a narrow float, and keep those axes."""
        raise NotImplementedError

    def expand(self, x: Tensor, axes: Tensor | None = None) -> Tensor:
        reduced = self.axes(x.rank, None if axes is None else axes.type)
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


@operator
class ReduceLogSum(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return Log()(_as_float(x).sum(axes, keepdims=True))


@operator
class ReduceLogSumExp(CompositeReduction):
    def combine(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Taking out the maximum prevents overflow. An infinite one would give NaN, so it stays."""
        x = _as_float(x)
        peak = x.max(axes, keepdims=True)
        shift = where(abs(peak) < math.inf, peak, 0)
        return Log()(Exp()(x - shift).sum(axes, keepdims=True)) + shift
