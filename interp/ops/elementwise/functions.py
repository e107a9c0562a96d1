"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

from typing import ClassVar

import numpy as np

from interp.ir.dtypes import FLOAT64, Array, is_integer
from interp.ops.arrays import in_float32, widen
from interp.ops.elementwise.base import FloatUnary, Unary
from interp.ops.elementwise.error_function import erf
from interp.ops.registry import operator
from interp.ops.tensor import Tensor, where


class Function(FloatUnary):
    """A function of one float that NumPy has."""

    ufunc: ClassVar[np.ufunc]

    @in_float32
    def eval(self, x: Array) -> Array:
        return self.ufunc(x)


@operator
class Sqrt(Function):
    ufunc = np.sqrt


@operator
class Reciprocal(Function):
    ufunc = np.reciprocal


@operator
class Exp(Function):
    ufunc = np.exp


@operator
class Expm1(Function):
    ufunc = np.expm1

    def expand(self, x: Tensor) -> Tensor:
        """tanh(x/2) is (eˣ - 1) / (eˣ + 1), and does not cancel. Halving spoils only subnormals."""
        wide = x.widened()
        product = Tanh()(wide * 0.5) * (Exp()(wide) + 1)
        return where(abs(wide) < 1e-20, wide, product).astype(x.dtype)


@operator
class Log(Function):
    ufunc = np.log


@operator
class Log1p(Function):
    ufunc = np.log1p


@operator
class Erf(Unary):
    """Opset 9 allows integers, whose results are truncated."""

    def eval(self, x: Array) -> Array:
        wide = x.astype(FLOAT64) if is_integer(x.dtype) else widen(x)
        return erf(wide).astype(x.dtype, copy=False)

    def simplify(self, x: Tensor) -> Tensor | None:
        """Spares kernels the integers."""
        return self(x.astype(FLOAT64)).astype(x.dtype) if is_integer(x.dtype) else None


@operator
class Sin(Function):
    ufunc = np.sin


@operator
class Cos(Function):
    ufunc = np.cos


@operator
class Tan(Function):
    ufunc = np.tan


@operator
class Asin(Function):
    ufunc = np.arcsin


@operator
class Acos(Function):
    ufunc = np.arccos


@operator
class Atan(Function):
    ufunc = np.arctan


@operator
class Sinh(Function):
    ufunc = np.sinh


@operator
class Cosh(Function):
    ufunc = np.cosh


@operator
class Tanh(Function):
    ufunc = np.tanh


@operator
class Asinh(Function):
    ufunc = np.arcsinh


@operator
class Acosh(Function):
    ufunc = np.arccosh


@operator
class Atanh(Function):
    ufunc = np.arctanh
