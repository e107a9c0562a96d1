"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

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


class Function(FloatUnary):
    """A function of one float that NumPy has."""

    ufunc: ClassVar[np.ufunc]

    @in_float32
    def eval(self, x: Array) -> Array:
        return self.ufunc(x)


@operator
class Sqrt(Function):
    ufunc = np.sqrt

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * 0.5 / out.value


@operator
class Reciprocal(Function):
    ufunc = np.reciprocal

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -out.grad * out.value * out.value


@operator
class Exp(Function):
    ufunc = np.exp

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * out.value


@operator
class Expm1(Function):
    ufunc = np.expm1

    def expand(self, x: Tensor) -> Tensor:
        """tanh(x/2) is (eˣ - 1) / (eˣ + 1), and does not cancel. Halving spoils only subnormals."""
        wide = x.widened()
        product = Tanh()(wide * 0.5) * (Exp()(wide) + 1)
        return where(abs(wide) < 1e-20, wide, product).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Exp()(x)


@operator
class Log(Function):
    ufunc = np.log

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / x


@operator
class Log1p(Function):
    ufunc = np.log1p

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (1 + x)


@operator
class Erf(Unary):
    """Opset 9 allows integers, whose results are truncated."""

    def infer(self, x: TensorType) -> TensorType:
        require_real(x)
        return x

    def eval(self, x: Array) -> Array:
        wide = x.astype(FLOAT64) if is_integer(x.dtype) else widen(x)
        return erf(wide).astype(x.dtype, copy=False)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (Exp()(-x * x) * (2 / math.sqrt(math.pi)))

    def simplify(self, x: Tensor) -> Tensor | None:
        """Spares kernels the integers."""
        return self(x.astype(FLOAT64)).astype(x.dtype) if is_integer(x.dtype) else None


@operator
class Sin(Function):
    ufunc = np.sin

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Cos()(x)


@operator
class Cos(Function):
    ufunc = np.cos

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -out.grad * Sin()(x)


@operator
class Tan(Function):
    ufunc = np.tan

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (1 + out.value * out.value)


@operator
class Asin(Function):
    ufunc = np.arcsin

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / Sqrt()((1 - x) * (1 + x))


@operator
class Acos(Function):
    ufunc = np.arccos

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -Asin().grad(out, x)


@operator
class Atan(Function):
    ufunc = np.arctan

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (1 + x * x)


@operator
class Sinh(Function):
    ufunc = np.sinh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Cosh()(x)


@operator
class Cosh(Function):
    ufunc = np.cosh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Sinh()(x)


@operator
class Tanh(Function):
    ufunc = np.tanh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (1 - out.value * out.value)


@operator
class Asinh(Function):
    ufunc = np.arcsinh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / Cosh()(out.value)


@operator
class Acosh(Function):
    ufunc = np.arccosh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (Sqrt()(x - 1) * Sqrt()(x + 1))


@operator
class Atanh(Function):
    ufunc = np.arctanh

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / ((1 - x) * (1 + x))
