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
    """An operator that maps each slice along `axis` on its own."""

    axis: int = -1

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        checked_axis(self.axis, x.rank)
        return x


def _minus_max(x: Array, axis: int) -> Array:
    """Subtract the maximum along `axis`, so that no exponential overflows."""
    return x - x.max(axis, keepdims=True) if x.size else x


def _sum(x: Array, axis: int) -> Array:
    """Sum along `axis` in float64, since NumPy sums pairwise along the last axis only."""
    total: Array = x.sum(axis, dtype=FLOAT64, keepdims=True) if x.size else x
    return total.astype(x.dtype)


def _without_unused_nans(weights: Tensor, dy: Tensor) -> Tensor:
    """Zero NaN weights whose gradient is 0. Models replace the NaN of a wholly masked row."""
    return where(IsNaN()(weights) & dy.equals(0), 0, weights)


@operator
class Softmax(AlongAxis):
    """Softmax. A slice that holds NaN or +inf, or nothing but -inf, gives NaN."""

    @in_float32
    def eval(self, x: Array) -> Array:
        weights: Array = np.exp(_minus_max(x, self.axis))
        return weights / _sum(weights, self.axis)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        dy = out.grad.widened()
        y = _without_unused_nans(out.value.widened(), dy)
        return y * (dy - (dy * y).sum(self.axis, keepdims=True))


@operator
class LogSoftmax(AlongAxis):
    """The logarithm of Softmax, through `log1p`, so that a result near 0 keeps its precision."""

    @in_float32
    def eval(self, x: Array) -> Array:
        shifted = _minus_max(x, self.axis)
        is_max = shifted == 0
        ties = _sum(is_max.astype(x.dtype), self.axis) - 1
        others = _sum(np.where(is_max, 0, np.exp(shifted)), self.axis)
        return shifted - np.log1p(others + ties)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        dy = out.grad.widened()
        weights = _without_unused_nans(Exp()(out.value.widened()), dy)
        return dy - weights * dy.sum(self.axis, keepdims=True)


@operator
class Hardmax(AlongAxis):
    """A one-hot vector of the first maximum along `axis`."""

    piecewise_constant = True

    @in_float32
    def eval(self, x: Array) -> Array:
        y: Array = array_module(x).zeros_like(x)
        if x.size:
            np.put_along_axis(y, x.argmax(self.axis, keepdims=True), 1, self.axis)
        return y
