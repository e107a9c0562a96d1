"""Activations and softmax."""

from typing import Literal

from interp.ops.elementwise.activations import (
    Celu,
    Elu,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    Mish,
    PRelu,
    Relu,
    Selu,
    Shrink,
    Sigmoid,
    Softplus,
)
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Tanh
from interp.ops.nn.softmax import LogSoftmax, Softmax
from interp.ops.tensor import Tensor, where

from ..channels import Layout, is_last
from ..registry import both, desc, pir
from ..sizes import reshaped, shape_of

_SATURATED = 20
"""The least threshold that needs no test: beyond it, softplus(x) is x to within 1e-10 of it."""


@both("relu")
def relu(x: Tensor) -> Tensor:
    return Relu()(x)


@desc("relu6", ignore="threshold")  # Paddle's kernels ignore these three operators' attributes.
@pir("relu6")
def relu6(x: Tensor) -> Tensor:
    return Clip()(x, x.like(0), x.like(6))


@desc("hard_swish", ignore="threshold scale offset")
@pir("hardswish")
def hard_swish(x: Tensor) -> Tensor:
    return HardSwish()(x)


@desc("swish", "silu", ignore="beta")
@pir("swish", "silu")
def swish(x: Tensor) -> Tensor:
    return x * Sigmoid()(x)


@both("sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return Sigmoid()(x)


@desc("hard_sigmoid")
@pir("hardsigmoid")
def hard_sigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return HardSigmoid(alpha=slope, beta=offset)(x)


@desc("softmax", ignore="data_format")
@pir("softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return Softmax(axis=axis)(x) if x.rank else Softmax()(x.reshape(1)).reshape()


@both("gelu")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return Gelu(approximate="tanh" if approximate else "none")(x)


@desc("leaky_relu")
@pir("leaky_relu", alpha="negative_slope")
def leaky_relu(x: Tensor, *, alpha: float = 0.02) -> Tensor:
    return LeakyRelu(alpha=alpha)(x)


@both("prelu")
def prelu(
    x: Tensor,
    alpha: Tensor,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: Layout = "NCHW",
) -> Tensor:
    if mode == "element":
        return PRelu()(x, reshaped(alpha, shape_of(x, 1)))
    if mode == "all":
        return PRelu()(x, alpha.reshape())
    return PRelu()(x, alpha.reshape(-1, *[1] * (0 if is_last(data_format) else x.rank - 2)))


@both("elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return Elu(alpha=alpha)(x)


@both("celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return Celu(alpha=alpha)(x)


@both("selu")
def selu(x: Tensor, *, scale: float = Selu.gamma, alpha: float = Selu.alpha) -> Tensor:
    return Selu(alpha=alpha, gamma=scale)(x)


@both("softplus")
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    smooth = Softplus()(x) if beta == 1 else Softplus()(x * beta) / beta
    return smooth if threshold >= _SATURATED else where(x * beta > threshold, x, smooth)


@desc("mish")
@pir("mish", threshold="lambda")
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    return Mish()(x) if threshold >= _SATURATED else x * Tanh()(softplus(x, threshold=threshold))


@both("logsigmoid")
def log_sigmoid(x: Tensor) -> Tensor:
    return -Softplus()(-x)


@both("log_softmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return LogSoftmax(axis=axis)(x)


@desc("brelu")
@pir("hardtanh")
def hard_tanh(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return Clip()(x, x.like(t_min), x.like(t_max))


@both("stanh")
def scaled_tanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return Tanh()(x * scale_a) * scale_b


@both("tanh_shrink")
def tanh_shrink(x: Tensor) -> Tensor:
    return x - Tanh()(x)


@desc("hard_shrink")
@pir("hardshrink")
def hard_shrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return Shrink(lambd=threshold)(x)


@desc("softshrink", threshold="lambda")
@pir("softshrink")
def soft_shrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return Shrink(lambd=threshold, bias=threshold)(x)


@both("thresholded_relu")
def thresholded_relu(x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return where(x > threshold, x, value)
