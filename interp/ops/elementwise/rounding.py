"""Rounding to whole numbers, and to the sign."""

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.arrays import in_float32
from interp.ops.elementwise.base import Unary
from interp.ops.elementwise.functions import Function
from interp.ops.registry import operator
from interp.ops.tensor import Tensor, where


@operator
class Floor(Function):
    piecewise_constant = True
    ufunc = np.floor


@operator
class Ceil(Function):
    piecewise_constant = True
    ufunc = np.ceil


@operator
class Round(Function):
    """Halves go to the even neighbour."""

    piecewise_constant = True
    ufunc = np.rint


@operator
class Sign(Unary):
    """The sign of NaN is NaN."""

    piecewise_constant = True

    @in_float32
    def eval(self, x: Array) -> Array:
        return np.sign(x)

    def expand(self, x: Tensor) -> Tensor:
        return where(x > 0, 1, where(x < 0, x.like(-1), abs(x)))
