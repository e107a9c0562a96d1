"""Operators of older opsets whose upgrade needs shapes, which the loader does not have."""

from typing import Literal

from interp.ir.dims import Dim, product
from interp.ops.nn.attention import Attention
from interp.ops.nn.normalization import BatchNormalization, GroupNormalization, channel_moments
from interp.ops.nn.softmax import Hardmax, LogSoftmax, Softmax
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_rank, require_shape
from interp.ops.tensor import Tensor

_ALONG_AXIS = {cls.name: cls for cls in (Softmax, LogSoftmax, Hardmax)}


@operator
class OverTrailingAxes(Operator):
    """`function` over all axes from `axis` on, taken as one."""

    domain = "interp"

    function: Literal["Softmax", "LogSoftmax", "Hardmax"]
    axis: int = 1

    def expand(self, x: Tensor) -> Tensor:
        function, axis = _ALONG_AXIS[self.function](), checked_axis(self.axis, x.rank)
        if axis == x.rank - 1:
            return function(x)
        return function(x.reshape(*x.shape[:axis], product(x.shape[axis:]))).reshape(*x.shape)


@operator
class LegacyBatchNormalization(BatchNormalization):
    """An old BatchNormalization, which in training also outputs the batch's mean and variance.

    Unless it is `spatial`, each position of each channel has parameters of its own.
    """

    domain = "interp"

    spatial: bool = True

    def expand(
        self, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> list[Tensor]:
        require_rank(x.type, 1, "the input", or_more=True)
        columns, parameters = x, [scale, bias, mean, variance]
        if not self.spatial:
            columns = x.reshape(x.shape[0], product(x.shape[1:]))
            parameters = [parameter.reshape(parameter.type.size) for parameter in parameters]
        y, *statistics = super().expand(columns, *parameters)
        if self.training_mode:
            statistics += channel_moments(columns.widened())
        statistics = [item.astype(mean.dtype).reshape(*mean.shape) for item in statistics]
        return [y.reshape(*x.shape), *statistics]


@operator
class GroupScaledNormalization(GroupNormalization):
    """A GroupNormalization with a scale and a bias for each group, not for each channel."""

    domain = "interp"

    def expand(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        size = self.group_size(x)

        def by_channel(parameter: Tensor, name: str) -> Tensor:
            require_shape(parameter.type, [self.num_groups], name)
            return parameter.unsqueeze(1).broadcast_to(self.num_groups, size).reshape(x.shape[1])

        return super().expand(x, by_channel(scale, "the scale"), by_channel(bias, "the bias"))


@operator
class BroadcastMaskAttention(Attention):
    """An Attention whose mask broadcasts along the keys too, and is never padded."""

    domain = "interp"

    def pad_mask(self, bias: Tensor, keys: Dim) -> Tensor:
        return bias
