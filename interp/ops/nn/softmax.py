"""Softmax and its relatives, along one axis."""

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.elementwise.functions import Exp
from interp.ops.elementwise.logic import IsNaN
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_float
from interp.ops.tensor import Tensor, where


class AlongAxis(Operator):
    """The result has the input's type, and each line along `axis` is computed by itself."""

    axis: int = -1

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        checked_axis(self.axis, x.rank)
        return x


def _below_peak(x: Array, axis: int) -> Array:
    """`x` less the greatest of its line, so that no exponential overflows."""
    shifted: Array = x - x.max(axis, keepdims=True) if x.size else x
    return shifted


def _total(x: Array, axis: int) -> Array:
    """NumPy sums pairwise along the last axis only, so the sum is taken in float64."""
    total: Array = x.sum(axis, dtype=FLOAT64, keepdims=True) if x.size else x
    return total.astype(x.dtype)


def _unless_discarded(weights: Tensor, dy: Tensor) -> Tensor:
    """Models replace the NaN of a wholly masked line, so that must not spread to the gradient."""
    return where(IsNaN()(weights) & dy.equals(0), 0, weights)


@operator
class Softmax(AlongAxis):
    """A line that holds NaN or +inf, or nothing but -inf, gives NaN."""

    @in_float32
    def eval(self, x: Array) -> Array:
        weights: Array = np.exp(_below_peak(x, self.axis))
        return weights / _total(weights, self.axis)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        dy = out.grad.widened()
        y = _unless_discarded(out.value.widened(), dy)
        return y * (dy - (dy * y).sum(self.axis, keepdims=True))


@operator
class LogSoftmax(AlongAxis):
    """The peak's 1 stays out of the sum, so that a result near 0 keeps its precision."""

    @in_float32
    def eval(self, x: Array) -> Array:
        shifted = _below_peak(x, self.axis)
        is_peak = shifted == 0
        ties = _total(is_peak.astype(x.dtype), self.axis) - 1
        others = _total(np.where(is_peak, 0, np.exp(shifted)), self.axis)
        return shifted - np.log1p(others + ties)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        dy = out.grad.widened()
        weights = _unless_discarded(Exp()(out.value.widened()), dy)
        return dy - weights * dy.sum(self.axis, keepdims=True)


@operator
class Hardmax(AlongAxis):
    """1 at the first greatest element of each line, and 0 elsewhere."""

    piecewise_constant = True

    @in_float32
    def eval(self, x: Array) -> Array:
        y: Array = array_module(x).zeros_like(x)
        if x.size:
            np.put_along_axis(y, x.argmax(self.axis, keepdims=True), 1, self.axis)
        return y
