"""Roots, exponentials, logarithms, trigonometry and rounding."""

import math
from typing import ClassVar

import numpy as np

from interp.ir.dtypes import FLOAT64, Array, is_integer
from interp.ir.types import TensorType
from interp.ops.arrays import in_float32, widen
from interp.ops.elementwise.base import FloatUnary, Unary
from interp.ops.elementwise.error_function import erf
from interp.ops.gradients import Outputs
from interp.ops.registry import operator
from interp.ops.rules import require_real
from interp.ops.tensor import Tensor, where


class Ufunc(FloatUnary):
    ufunc: ClassVar[np.ufunc]

    @in_float32
    def eval(self, x: Array) -> Array:
        return self.ufunc(x)


@operator
class Sqrt(Ufunc):
    ufunc = np.sqrt

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * 0.5 / out.value


@operator
class Reciprocal(Ufunc):
    ufunc = np.reciprocal

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -out.grad * out.value * out.value


@operator
class Exp(Ufunc):
    ufunc = np.exp

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * out.value


@operator
class Expm1(Ufunc):
    ufunc = np.expm1

    def expand(self, x: Tensor) -> Tensor:
        # tanh(x/2) is (eˣ - 1) / (eˣ + 1), and does not cancel. Halving spoils only subnormals.
        wide = x.widened()
        product = Tanh()(wide * 0.5) * (Exp()(wide) + 1)
        return where(abs(wide) < 1e-20, wide, product).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Exp()(x)


@operator
class Log(Ufunc):
    ufunc = np.log

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / x


@operator
class Log1p(Ufunc):
    ufunc = np.log1p

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (1 + x)


@operator
class Erf(Unary):
    """The error function. Opset 9 allows integers, whose results are truncated."""

    def infer(self, x: TensorType) -> TensorType:
        require_real(x)
        return x

    def eval(self, x: Array) -> Array:
        wide = x.astype(FLOAT64) if is_integer(x.dtype) else widen(x)
        return erf(wide).astype(x.dtype, copy=False)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (Exp()(-x * x) * (2 / math.sqrt(math.pi)))

    def simplify(self, x: Tensor) -> Tensor | None:
        """Compute integers in float64, so that kernels need not handle them."""
        return self(x.astype(FLOAT64)).astype(x.dtype) if is_integer(x.dtype) else None


@operator
class Sin(Ufunc):
    ufunc = np.sin

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Cos()(x)


@operator
class Cos(Ufunc):
    ufunc = np.cos

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -out.grad * Sin()(x)


@operator
class Tan(Ufunc):
    ufunc = np.tan

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (1 + out.value * out.value)


@operator
class Asin(Ufunc):
    ufunc = np.arcsin

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / Sqrt()((1 - x) * (1 + x))


@operator
class Acos(Ufunc):
    ufunc = np.arccos

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -Asin().grad(out, x)


@operator
class Atan(Ufunc):
    ufunc = np.arctan

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (1 + x * x)


@operator
class Sinh(Ufunc):
    ufunc = np.sinh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Cosh()(x)


@operator
class Cosh(Ufunc):
    ufunc = np.cosh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Sinh()(x)


@operator
class Tanh(Ufunc):
    ufunc = np.tanh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (1 - out.value * out.value)


@operator
class Asinh(Ufunc):
    ufunc = np.arcsinh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / Cosh()(out.value)


@operator
class Acosh(Ufunc):
    ufunc = np.arccosh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (Sqrt()(x - 1) * Sqrt()(x + 1))


@operator
class Atanh(Ufunc):
    ufunc = np.arctanh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / ((1 - x) * (1 + x))


@operator
class Floor(Ufunc):
    piecewise_constant = True
    ufunc = np.floor


@operator
class Ceil(Ufunc):
    piecewise_constant = True
    ufunc = np.ceil


@operator
class Round(Ufunc):
    """Rounding to the nearest integer, with ties to even."""

    piecewise_constant = True
    ufunc = np.rint


@operator
class Sign(Unary):
    """The sign: -1, 0 or 1, and NaN for NaN."""

    piecewise_constant = True

    @in_float32
    def eval(self, x: Array) -> Array:
        return np.sign(x)

    def expand(self, x: Tensor) -> Tensor:
        return where(x > 0, 1, where(x < 0, x.like(-1), abs(x)))
