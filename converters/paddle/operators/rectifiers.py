"""The activations that have parameters, and their smooth relatives."""

from typing import Literal

from interp.ops.elementwise.activations import (
    Celu,
    Elu,
    Gelu,
    LeakyRelu,
    Mish,
    PRelu,
    Selu,
    Shrink,
    Softplus,
)
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Tanh
from interp.ops.nn.softmax import LogSoftmax
from interp.ops.tensor import Tensor, where

from ..channels import Layout, is_last
from ..sizes import reshaped, shape_of
from ..table import desc, pir

_SATURATED = 20
"""From here on, softplus(x) is x to within 1e-10 of it, so such a threshold needs no test."""


@desc("gelu")
@pir("gelu")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return Gelu(approximate="tanh" if approximate else "none")(x)


@desc("leaky_relu")
@pir("leaky_relu", alpha="negative_slope")
def leaky_relu(x: Tensor, *, alpha: float = 0.02) -> Tensor:
    return LeakyRelu(alpha=alpha)(x)


@desc("prelu")
@pir("prelu")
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


@desc("elu")
@pir("elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return Elu(alpha=alpha)(x)


@desc("celu")
@pir("celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return Celu(alpha=alpha)(x)


@desc("selu")
@pir("selu")
def selu(x: Tensor, *, scale: float = Selu.gamma, alpha: float = Selu.alpha) -> Tensor:
    return Selu(alpha=alpha, gamma=scale)(x)


@desc("softplus")
@pir("softplus")
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    smooth = Softplus()(x) if beta == 1 else Softplus()(x * beta) / beta
    return smooth if threshold >= _SATURATED else where(x * beta > threshold, x, smooth)


@desc("mish")
@pir("mish", threshold="lambda")
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    return Mish()(x) if threshold >= _SATURATED else x * Tanh()(softplus(x, threshold=threshold))


@desc("logsigmoid")
@pir("logsigmoid")
def log_sigmoid(x: Tensor) -> Tensor:
    return -Softplus()(-x)


@desc("log_softmax")
@pir("log_softmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return LogSoftmax(axis=axis)(x)


@desc("brelu")
@pir("hardtanh")
def hard_tanh(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return Clip()(x, x.like(t_min), x.like(t_max))


@desc("stanh")
@pir("stanh")
def scaled_tanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return Tanh()(x * scale_a) * scale_b


@desc("tanh_shrink")
@pir("tanh_shrink")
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


@desc("thresholded_relu")
@pir("thresholded_relu")
def thresholded_relu(x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return where(x > threshold, x, value)
