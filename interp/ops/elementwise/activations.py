"""Activation functions. At an infinity each takes its limit, where its formula has ∞ · 0."""

import math
from typing import Literal

import numpy as np

from interp.ir.dtypes import FLOAT64, Array, finite_range, is_integer
from interp.ir.types import TensorType
from interp.ops.arrays import in_float32
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.elementwise.base import Elementwise, FloatUnary, Unary
from interp.ops.elementwise.error_function import erfc
from interp.ops.elementwise.functions import Erf, Exp, Expm1, Log1p, Tanh
from interp.ops.gradients import Outputs
from interp.ops.registry import operator
from interp.ops.rules import (
    require_broadcasts_to,
    require_float,
    require_number,
    require_shape,
    same_dtype,
)
from interp.ops.tensor import Tensor, where

_GELU_SCALE, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715


@operator
class Relu(Unary):
    @in_float32
    def eval(self, x: Array) -> Array:
        return np.maximum(x, x.dtype.type(0))

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return where(out.value <= 0, 0, out.grad)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@operator
class Sigmoid(FloatUnary):
    @in_float32
    def eval(self, x: Array) -> Array:
        return _sigmoid(x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * (out.value * (1 - out.value))


@operator
class Gelu(FloatUnary):
    approximate: Literal["none", "tanh"] = "none"

    @in_float32
    def eval(self, x: Array) -> Array:
        # The usual 1 + erf and 1 + tanh cancel for negative x, which these forms avoid.
        if self.approximate == "tanh":
            gate = _sigmoid(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))
        else:
            gate = 0.5 * erfc(x * -math.sqrt(0.5))
        return np.maximum(x, finite_range(x.dtype)[0]) * gate

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        x = _saturated(x.widened())
        if self.approximate == "tanh":
            cubic = _GELU_CUBIC * x * x
            gate = Sigmoid()(_GELU_SCALE * x * (1 + cubic))
            slope = gate * (1 - gate) * _GELU_SCALE * (1 + 3 * cubic)
        else:
            gate = 0.5 + 0.5 * Erf()(x * math.sqrt(0.5))
            slope = Exp()(-0.5 * x * x) * math.sqrt(0.5 / math.pi)
        return out.grad.widened() * (gate + x * slope)


class Activation(FloatUnary):
    """An activation whose `formula` is computed in float32 or wider."""

    def formula(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def expand(self, x: Tensor) -> Tensor:
        return self.formula(x.widened()).astype(x.dtype)


def _not_below(x: Tensor, bound: float) -> Tensor:
    return Max()(x, x.like(bound))


def _not_above(x: Tensor, bound: float) -> Tensor:
    return Min()(x, x.like(bound))


def _saturated(x: Tensor, bound: float = 1000) -> Tensor:
    """Clip `x` to where a smooth gate is exactly at its limit, so that no slope is ∞ · 0."""
    return _not_above(_not_below(x, -bound), bound)


def _without_minus_infinity(x: Tensor) -> Tensor:
    return _not_below(x, finite_range(x.dtype)[0])


@operator
class LeakyRelu(Activation):
    alpha: float = 0.01

    def formula(self, x: Tensor) -> Tensor:
        return where(x < 0, x * self.alpha, x) if self.alpha else Relu()(x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return where(x > 0, out.grad, out.grad * self.alpha)


@operator
class PRelu(Elementwise):
    def infer(self, x: TensorType, slope: TensorType) -> TensorType:
        require_number(x)
        same_dtype(x, slope)
        require_broadcasts_to(slope, x.shape, "the slope")
        return x

    def expand(self, x: Tensor, slope: Tensor) -> Tensor:
        return where(x < 0, x * slope, x)

    def grad(self, out: Outputs, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
        return where(x > 0, out.grad, out.grad * slope), where(x > 0, 0, out.grad * x)


@operator
class Elu(Activation):
    alpha: float = 1.0

    def formula(self, x: Tensor) -> Tensor:
        return where(x < 0, Expm1()(x) * self.alpha, x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * where(x > 0, 1, Exp()(where(x > 0, 0, x)) * self.alpha)


@operator
class Selu(Activation):
    alpha: float = 1.67326319217681884765625
    gamma: float = 1.05070102214813232421875

    def formula(self, x: Tensor) -> Tensor:
        return Elu(alpha=self.alpha)(x) * self.gamma


@operator
class Celu(Activation):
    alpha: float = 1.0

    def formula(self, x: Tensor) -> Tensor:
        return where(x < 0, Expm1()(x / self.alpha) * self.alpha, x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Exp()(where(x > 0, 0, x) / self.alpha)


@operator
class HardSigmoid(Activation):
    alpha: float = 0.2
    beta: float = 0.5

    def formula(self, x: Tensor) -> Tensor:
        return _not_above(Relu()(x * self.alpha + self.beta), 1)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return where((out.value <= 0) | (out.value >= 1), 0, out.grad * self.alpha)


@operator
class HardSwish(Activation):
    def formula(self, x: Tensor) -> Tensor:
        return _not_below(x, -3) * HardSigmoid(alpha=1 / 6)(x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * where(x <= -3, 0, where(x >= 3, 1, x / 3 + 0.5))


@operator
class Softplus(Activation):
    def formula(self, x: Tensor) -> Tensor:
        return Relu()(x) + Log1p()(Exp()(-abs(x)))

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Sigmoid()(x)


@operator
class Softsign(Activation):
    def formula(self, x: Tensor) -> Tensor:
        x = _saturated(x, 1e20)  # Beyond this bound the quotient rounds to ±1 anyway.
        return x / (1 + abs(x))

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad / (1 + abs(x)) / (1 + abs(x))


@operator
class Mish(Activation):
    def formula(self, x: Tensor) -> Tensor:
        return _without_minus_infinity(x) * Tanh()(Softplus()(x))

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        x = _saturated(x.widened())
        gate = Tanh()(Softplus()(x))
        return out.grad.widened() * (gate + x * Sigmoid()(x) * (1 - gate * gate))


@operator
class Swish(Activation):
    alpha: float = 1.0

    def formula(self, x: Tensor) -> Tensor:
        if self.alpha < 0:
            return -Swish(alpha=-self.alpha)(-x)
        if self.alpha == 0:
            return x * 0.5
        return _without_minus_infinity(x) * Sigmoid()(x * self.alpha)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        scaled = _saturated(x.widened() * self.alpha)
        gate = Sigmoid()(scaled)
        return out.grad.widened() * (gate * (1 + scaled * (1 - gate)))


@operator
class ThresholdedRelu(Activation):
    alpha: float = 1.0

    def formula(self, x: Tensor) -> Tensor:
        return where(x > self.alpha, x, 0)


@operator
class Shrink(Unary):
    bias: float = 0.0
    lambd: float = 0.5

    def expand(self, x: Tensor) -> Tensor:
        wide = x.astype(FLOAT64) if is_integer(x.dtype) else x.widened()
        below, above = wide < -self.lambd, wide > self.lambd
        # A whole bias is added in int64's own arithmetic, since float64 has too few digits for it.
        exact = is_integer(x.dtype) and self.bias % 1 == 0
        moved, bias = (x, x.like(int(self.bias))) if exact else (wide, self.bias)
        return where(below, moved + bias, where(above, moved - bias, 0)).astype(x.dtype)


class GatedUnit(Elementwise):
    def infer(self, gate: TensorType, value: TensorType) -> TensorType:
        require_float(gate, "the gate")
        return TensorType(same_dtype(gate, value), require_shape(value, gate.shape, "the value"))


@operator
class SwiGLU(GatedUnit):
    alpha: float = 1.0

    def expand(self, gate: Tensor, value: Tensor) -> Tensor:
        return (Swish(alpha=self.alpha)(gate.widened()) * value.widened()).astype(gate.dtype)


@operator
class GeGLU(GatedUnit):
    approximate: Literal["none", "tanh"] = "none"

    def expand(self, gate: Tensor, value: Tensor) -> Tensor:
        activated = Gelu(approximate=self.approximate)(gate.widened())
        return (activated * value.widened()).astype(gate.dtype)
