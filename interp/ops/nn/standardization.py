"""Normalisation over groups of channels, or over chosen axes."""

from typing import Literal

from interp.ir.dims import Dim, product
from interp.ir.dtypes import FLOAT32, DType
from interp.ir.guards import require_at_least, require_divisible
from interp.ops.elementwise.functions import Sqrt
from interp.ops.nn.normalization import LayerNormalization, per_channel
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axes, checked_axis, require_float, require_rank, same_dtype
from interp.ops.tensor import Tensor, where


def _normalized_in_groups(
    norm: LayerNormalization, x: Tensor, scale: Tensor, bias: Tensor, groups: Dim, channels: Dim
) -> Tensor:
    """Standardise each of `groups` runs of `channels` channels, then scale and shift by channel."""
    same_dtype(x.type, scale.type, bias.type)
    wide = x.widened()
    rows = wide.reshape(x.shape[0], groups, channels * product(x.shape[2:]))
    y = norm(rows, wide.like(1)).reshape(*x.shape)
    y = y * per_channel(scale, wide, "the scale") + per_channel(bias, wide, "the bias")
    return y.astype(x.dtype)


def _root(squares: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0, where its own is infinite."""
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
    """No axes mean all of them. `epsilon` is added to the deviation, not to the variance."""

    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9

    def expand(self, x: Tensor) -> Tensor:
        require_float(x.type)
        wide, axes = x.widened(), checked_axes(self.axes, x.rank) or None
        centered = wide - wide.mean(axes, keepdims=True)
        deviation = _root((centered * centered).mean(axes, keepdims=True))
        return (centered / (deviation + self.epsilon)).astype(x.dtype)


@operator
class LpNormalization(Operator):
    """A line of zeros stays as it is."""

    axis: int = -1
    p: Literal[1, 2] = 2

    def expand(self, x: Tensor) -> Tensor:
        require_float(x.type)
        wide, axis = x.widened(), checked_axis(self.axis, x.rank)
        if self.p == 1:
            norm = abs(wide).sum(axis, keepdims=True)
        else:
            norm = _root((wide * wide).sum(axis, keepdims=True))
        return (wide / where(norm.equals(0), 1, norm)).astype(x.dtype)
