"""Normalisation layers."""

import math
from typing import Literal

import numpy as np

from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, FLOAT64, Array, DType, dtype_name, is_float
from interp.ir.guards import require_at_least, require_divisible
from interp.ir.types import TensorType
from interp.ops.elementwise.functions import Sqrt
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    checked_axes,
    checked_axis,
    require_broadcasts_to,
    require_float,
    require_rank,
    require_shape,
    same_dtype,
)
from interp.ops.tensor import Tensor, where
from interp.support.errors import ModelError


def require_precision(dtype: DType, attribute: str) -> None:
    if not is_float(dtype):
        raise ModelError(f"needs {attribute} to be a float type, not {dtype_name(dtype)}")


class TrailingNormalization(Operator):
    """A normalisation over the axes from `axis` on.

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
        return x.sum(axes, keepdims=True) / math.prod(x.shape[self.axis :])

    def inverse_rms(self, x: Array) -> Array:
        return 1 / np.sqrt(self.mean(x * x) + self.epsilon)

    def tensor_mean(self, x: Tensor) -> Tensor:
        return x.mean(range(self.axis % x.rank, x.rank), keepdims=True)

    def normalize(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return `x` divided by its root mean square, and the inverse of that root."""
        inverse = 1 / Sqrt()(self.tensor_mean(x * x) + self.epsilon)
        return x * inverse, inverse


@operator
class LayerNormalization(TrailingNormalization):
    """Layer normalisation. Further outputs are the mean and the inverse standard deviation."""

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
        x_hat, inverse = self.normalize(wide - self.tensor_mean(wide))
        scaled = dy * scale.widened()
        shift, stretch = self.tensor_mean(scaled), self.tensor_mean(scaled * x_hat)
        _, of_mean, of_inverse, *_ = (*out.reached, None, None)
        count = product(x.shape[self.axis :])
        if of_mean is not None:
            shift = shift - of_mean.astype(wide.dtype) / (inverse * count)
        if of_inverse is not None:
            stretch = stretch + of_inverse.astype(wide.dtype) * inverse / count
        return (scaled - shift - x_hat * stretch) * inverse, dy * x_hat, dy


@operator
class RMSNormalization(TrailingNormalization):
    """Division by the root mean square. The result has the scale's dtype."""

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        self.check(x, scale)
        return x.with_dtype(scale.dtype)

    def eval(self, x: Array, scale: Array) -> Array:
        wide = x.astype(FLOAT64)
        y: Array = wide * self.inverse_rms(wide) * scale.astype(FLOAT64)
        return y.astype(scale.dtype)

    def grad(self, out: Outputs, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        dtype = FLOAT64 if FLOAT64 in (x.dtype, scale.dtype) else FLOAT32
        (x_hat, inverse), dy = self.normalize(x.astype(dtype)), out.grad.astype(dtype)
        scaled = dy * scale.astype(dtype)
        return (scaled - x_hat * self.tensor_mean(scaled * x_hat)) * inverse, dy * x_hat


def per_channel(parameter: Tensor, x: Tensor, name: str) -> Tensor:
    """Check a parameter with a float for each channel, and cast and shape it to match `x`."""
    require_float(parameter.type, name)
    (channels,) = require_shape(parameter.type, x.shape[1:2] or (1,), name)
    return parameter.astype(x.dtype).reshape(channels, *[1] * (x.rank - 2))


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the population variance of each channel. A vector is a single channel."""
    x = x.unsqueeze(1) if x.rank == 1 else x
    axes = [0, *range(2, x.rank)]
    mean = x.mean(axes)
    centered = x - per_channel(mean, x, "the mean")
    return mean, (centered * centered).mean(axes)


@operator
class BatchNormalization(Operator):
    """Batch normalisation. Training uses the batch's statistics and updates the running ones."""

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
        running = mean, variance
        if self.training_mode:
            mean, variance = channel_moments(wide)
        # Scaling before a large mean is taken off would round the difference away.
        centered = wide - per_channel(mean, wide, "the mean")
        factor = scale / Sqrt()(per_channel(variance, wide, "the variance") + self.epsilon)
        y = (centered * factor + bias).astype(x.dtype)
        if not self.training_mode:
            return [y]
        names = "the mean", "the variance"
        return [y, *map(self._running_average, running, (mean, variance), names)]

    def _running_average(self, running: Tensor, current: Tensor, name: str) -> Tensor:
        require_float(running.type, name)
        require_shape(running.type, current.shape, name)
        kept = running.widened() * self.momentum
        return (kept + current.astype(kept.dtype) * (1 - self.momentum)).astype(running.dtype)


def _normalized_in_groups(
    norm: LayerNormalization, x: Tensor, scale: Tensor, bias: Tensor, groups: Dim, channels: Dim
) -> Tensor:
    """Standardise `groups` groups of `channels` channels each, then scale and shift by channel."""
    same_dtype(x.type, scale.type, bias.type)
    wide = x.widened()
    rows = wide.reshape(x.shape[0], groups, channels * product(x.shape[2:]))
    y = norm(rows, wide.like(1)).reshape(*x.shape)
    y = y * per_channel(scale, wide, "the scale") + per_channel(bias, wide, "the bias")
    return y.astype(x.dtype)


def _safe_sqrt(squares: Tensor) -> Tensor:
    """Return the square root, with a gradient of 0 at 0, where its own is infinite."""
    is_zero = squares.equals(0)
    return where(is_zero, 0, Sqrt()(where(is_zero, 1, squares)))


@operator
class InstanceNormalization(Operator):
    epsilon: float = 1e-5

    def expand(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        require_rank(x.type, 2, "the input", or_more=True)
        norm = LayerNormalization(epsilon=self.epsilon)
        return _normalized_in_groups(norm, x, scale, bias, x.shape[1], 1)


@operator
class GroupNormalization(Operator):
    num_groups: int
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32

    def group_size(self, x: Tensor) -> Dim:
        require_rank(x.type, 2, "the input", or_more=True)
        require_at_least(self.num_groups, 1, "num_groups")
        return require_divisible(x.shape[1], self.num_groups, "the number of channels")

    def expand(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        norm = LayerNormalization(epsilon=self.epsilon, stash_type=self.stash_type)
        return _normalized_in_groups(norm, x, scale, bias, self.num_groups, self.group_size(x))


@operator
class MeanVarianceNormalization(Operator):
    """Standardisation over `axes`, or all if none. `epsilon` adds to the standard deviation."""

    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9

    def expand(self, x: Tensor) -> Tensor:
        require_float(x.type)
        wide, axes = x.widened(), checked_axes(self.axes, x.rank) or None
        centered = wide - wide.mean(axes, keepdims=True)
        deviation = _safe_sqrt((centered * centered).mean(axes, keepdims=True))
        return (centered / (deviation + self.epsilon)).astype(x.dtype)


@operator
class LpNormalization(Operator):
    """Division by the p-norm along `axis`. A row of zeros stays as it is."""

    axis: int = -1
    p: Literal[1, 2] = 2

    def expand(self, x: Tensor) -> Tensor:
        require_float(x.type)
        wide, axis = x.widened(), checked_axis(self.axis, x.rank)
        if self.p == 1:
            norm = abs(wide).sum(axis, keepdims=True)
        else:
            norm = _safe_sqrt((wide * wide).sum(axis, keepdims=True))
        return (wide / where(norm.equals(0), 1, norm)).astype(x.dtype)


@operator
class LRN(Operator):
    """Local response normalisation: division by a power of the mean square of `size` channels."""

    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
    size: int

    def expand(self, x: Tensor) -> Tensor:
        require_float(x.type)
        require_rank(x.type, 2, "the input", or_more=True)
        require_at_least(self.size, 1, "size")
        pads = ((self.size - 1) // 2, 0, self.size // 2, 0)
        from interp.ops.spatial.pool import AveragePool  # Few models need it and its imports.

        pool = AveragePool(kernel_shape=(self.size, 1), pads=pads, count_include_pad=True)
        wide = x.widened()
        squares = (wide * wide).reshape(x.shape[0], 1, x.shape[1], product(x.shape[2:]))
        mean = pool(squares).reshape(*x.shape)
        return (wide / (self.bias + self.alpha * mean) ** self.beta).astype(x.dtype)
