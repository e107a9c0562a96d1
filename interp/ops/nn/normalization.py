"""Normalisation over trailing axes, and over a batch."""

import math

import numpy as np

from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from interp.ir.types import TensorType
from interp.ops.elementwise.functions import Sqrt
from interp.ops.gradients import Outputs
from interp.ops.nn.precision import require_precision
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    checked_axis,
    require_broadcasts_to,
    require_float,
    require_rank,
    require_shape,
    same_dtype,
)
from interp.ops.tensor import Tensor


class TrailingNormalization(Operator):
    """Normalises over the axes from `axis` on.

    The definition computes in float64, which is at least as exact as any `stash_type` asks.
    """

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32

    def check(self, x: TensorType, scale: TensorType) -> None:
        require_precision(self.stash_type, "stash_type")
        require_float(x)
        require_float(scale, "the scale")
        checked_axis(self.axis, x.rank)
        require_broadcasts_to(scale, x.shape, "the scale")

    def mean(self, x: Array) -> Array:
        axes = tuple(range(self.axis % x.ndim, x.ndim))
        total: Array = x.sum(axes, keepdims=True)
        return total / math.prod(x.shape[self.axis :])

    def inverse_rms(self, x: Array) -> Array:
        return 1 / np.sqrt(self.mean(x * x) + self.epsilon)

    def averaged(self, x: Tensor) -> Tensor:
        return x.mean(range(self.axis % x.rank, x.rank), keepdims=True)

    def rescaled(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` over its root mean square, and the inverse of that. Gradients compute them again."""
        inverse = 1 / Sqrt()(self.averaged(x * x) + self.epsilon)
        return x * inverse, inverse


@operator
class LayerNormalization(TrailingNormalization):
    """Its further outputs are the mean and the inverse of the standard deviation."""

    outputs: int = 1

    def infer(
        self, x: TensorType, scale: TensorType, bias: TensorType | None = None
    ) -> list[TensorType]:
        self.check(x, scale)
        same_dtype(x, scale, bias)
        if bias is not None:
            require_broadcasts_to(bias, x.shape, "the bias")
        kept = x.shape[: self.axis]
        statistic = TensorType(self.stash_type, kept + (1,) * (x.rank - len(kept)))
        return [x, statistic, statistic][: self.outputs]

    def eval(self, x: Array, scale: Array, bias: Array | None = None) -> tuple[Array, ...]:
        wide = x.astype(FLOAT64)
        mean = self.mean(wide)
        centered = wide - mean
        inverse = self.inverse_rms(centered)
        y = centered * inverse * scale.astype(FLOAT64)
        if bias is not None:
            y += bias.astype(FLOAT64)
        statistics = (mean.astype(self.stash_type), inverse.astype(self.stash_type))
        return (y.astype(x.dtype), *statistics)[: self.outputs]

    def grad(
        self, out: Outputs, x: Tensor, scale: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        wide, dy = x.widened(), out.grad.widened()
        unit, inverse = self.rescaled(wide - self.averaged(wide))
        scaled = dy * scale.widened()
        shift, stretch = self.averaged(scaled), self.averaged(scaled * unit)
        _, of_mean, of_inverse, *_ = (*out.reached, None, None)
        count = product(x.shape[self.axis :])
        if of_mean is not None:
            shift = shift - of_mean.astype(wide.dtype) / (inverse * count)
        if of_inverse is not None:
            stretch = stretch + of_inverse.astype(wide.dtype) * inverse / count
        return (scaled - shift - unit * stretch) * inverse, dy * unit, dy


@operator
class RMSNormalization(TrailingNormalization):
    """The result has the scale's dtype."""

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        self.check(x, scale)
        return x.with_dtype(scale.dtype)

    def eval(self, x: Array, scale: Array) -> Array:
        wide = x.astype(FLOAT64)
        y: Array = wide * self.inverse_rms(wide) * scale.astype(FLOAT64)
        return y.astype(scale.dtype)

    def grad(self, out: Outputs, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        dtype = FLOAT64 if FLOAT64 in (x.dtype, scale.dtype) else FLOAT32
        (unit, inverse), dy = self.rescaled(x.astype(dtype)), out.grad.astype(dtype)
        scaled = dy * scale.astype(dtype)
        return (scaled - unit * self.averaged(scaled * unit)) * inverse, dy * unit


def per_channel(parameter: Tensor, x: Tensor, name: str) -> Tensor:
    """One float for each channel of `x`, in its dtype and shaped to broadcast against it."""
    require_float(parameter.type, name)
    (channels,) = require_shape(parameter.type, x.shape[1:2] or (1,), name)
    return parameter.astype(x.dtype).reshape(channels, *[1] * (x.rank - 2))


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the population variance of each channel. A vector is a single channel."""
    x = x.unsqueeze(1) if x.rank == 1 else x
    axes = [0, *range(2, x.rank)]
    mean = x.mean(axes)
    centered = x - per_channel(mean, x, "the mean")
    return mean, (centered * centered).mean(axes)


@operator
class BatchNormalization(Operator):
    """In training it uses the batch's own statistics, and also gives the running ones, updated."""

    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: bool = False

    def expand(
        self, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> list[Tensor]:
        require_float(x.type)
        require_rank(x.type, 1, "the input", or_more=True)
        wide = x.widened()
        scale, bias = per_channel(scale, wide, "the scale"), per_channel(bias, wide, "the bias")
        if not self.training_mode:
            # Scaling before a large mean is taken off would round the difference away.
            centered = wide - per_channel(mean, wide, "the mean")
            return [(centered * self._factor(scale, variance, wide) + bias).astype(x.dtype)]
        batch_mean, batch_variance = channel_moments(wide)
        centered = wide - per_channel(batch_mean, wide, "the mean")
        y = centered * self._factor(scale, batch_variance, wide) + bias
        return [
            y.astype(x.dtype),
            self._updated(mean, batch_mean, "the mean"),
            self._updated(variance, batch_variance, "the variance"),
        ]

    def _factor(self, scale: Tensor, variance: Tensor, x: Tensor) -> Tensor:
        return scale / Sqrt()(per_channel(variance, x, "the variance") + self.epsilon)

    def _updated(self, running: Tensor, current: Tensor, name: str) -> Tensor:
        require_float(running.type, name)
        require_shape(running.type, current.shape, name)
        kept = running.widened() * self.momentum
        return (kept + current.astype(kept.dtype) * (1 - self.momentum)).astype(running.dtype)
