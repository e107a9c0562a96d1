"""Normalisation layers and vector norms."""

import math

from interp.ops.elementwise.functions import Sqrt
from interp.ops.nn.normalization import (
    BatchNormalization,
    GroupNormalization,
    InstanceNormalization,
    LayerNormalization,
    RMSNormalization,
)
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor
from interp.support.errors import UnsupportedError

from ..arguments import Ints
from ..channels import Layout, channels_back, channels_first
from ..context import Context
from ..registry import both, desc, pir
from ..sizes import filled, reshaped, shape_of, size_of


@desc(
    "batch_norm",
    "sync_batch_norm",
    outputs="Y",
    layout="data_layout",
    ignore="momentum MomentumTensor",
)
@pir("batch_norm", "sync_batch_norm", layout="data_format data_layout", ignore="momentum")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    layout: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensor:
    # Momentum only moves the running statistics, which a run never changes.
    stored = use_global_stats or (is_test and not trainable_statistics)
    op = BatchNormalization(epsilon=epsilon, training_mode=not stored)
    scale = filled(mean, 1, shape_of(mean)) if scale is None else scale
    bias = filled(mean, 0, shape_of(mean)) if bias is None else bias
    if layout.endswith("C") and x.rank > 2:
        return op(x.swapaxes(1, -1), scale, bias, mean, variance).swapaxes(1, -1)
    return op(x, scale, bias, mean, variance)


@both("layer_norm", outputs="Y")
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    # The scale and the bias are flat, however many axes are normalised.
    axis = checked_axis(begin_norm_axis, x.rank, "begin_norm_axis")
    shape = shape_of(x, axis)

    def shaped(flat: Tensor) -> Tensor:
        return (flat if flat.rank == 1 == x.rank - axis else reshaped(flat, shape)).astype(x.dtype)

    scale = filled(x, 1, shape) if scale is None else shaped(scale)
    op = LayerNormalization(axis=axis - x.rank, epsilon=epsilon)
    return op(x, scale, None if bias is None else shaped(bias))


def _per_channel(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    return [
        filled(x, neutral, size_of(x, 1)) if given is None else given.astype(x.dtype)
        for given, neutral in ((scale, 1), (bias, 0))
    ]


@desc("instance_norm", outputs="Y", ignore="momentum data_format")  # Its kernel reads neither.
@pir("instance_norm")
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    return InstanceNormalization(epsilon=epsilon)(x, *_per_channel(x, scale, bias))


@desc("group_norm", outputs="Y", data_format="data_layout")
@pir("group_norm")
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
) -> Tensor:
    x = channels_first(x, data_format)
    y = GroupNormalization(num_groups=groups, epsilon=epsilon)(x, *_per_channel(x, scale, bias))
    return channels_back(y, data_format)


@pir("fused_rms_norm_quant", ignore="quant_round_type quant_max_bound quant_min_bound")
def rms_norm(
    x: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    quant_scale: float = -1.0,
) -> Tensor:
    if quant_scale > 0 or bias is not None or residual is not None:
        raise UnsupportedError("has quant_scale, bias or residual, which are not supported")
    sizes = shape_of(x, begin_norm_axis)
    scale = filled(x, 1, sizes) if norm_weight is None else reshaped(norm_weight, sizes)
    y = RMSNormalization(axis=begin_norm_axis, epsilon=epsilon)(x, scale)
    return y if norm_bias is None else y + reshaped(norm_bias, sizes)


@both("p_norm", ignore="epsilon")  # It only keeps the gradient finite.
def p_norm(
    x: Tensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
    context: Context,
) -> Tensor:
    return context.scalar(_norm(x, porder, None if asvector else (axis,), keepdim))


@desc("frobenius_norm", axis="dim", ignore="in_dtype out_dtype")  # Its kernel reads neither.
@pir("frobenius_norm")
def frobenius_norm(
    x: Tensor, axis: Ints = (), *, keepdim: bool = False, reduce_all: bool = False, context: Context
) -> Tensor:
    return context.scalar(_norm(x, 2, None if reduce_all or not axis else axis, keepdim))


def _norm(x: Tensor, order: float, axes: Ints | None, keepdims: bool) -> Tensor:
    if math.isinf(order):
        return (abs(x).max if order > 0 else abs(x).min)(axes, keepdims=keepdims)
    if order == 0:
        return (~x.equals(0)).astype(x.dtype).sum(axes, keepdims=keepdims)
    if order == 2:
        return Sqrt()((x * x).sum(axes, keepdims=keepdims))
    return (abs(x) ** order).sum(axes, keepdims=keepdims) ** (1 / order)


@both("norm")
def normalize(x: Tensor, *, axis: int, epsilon: float = 1e-10) -> Tensor:
    return x / Sqrt()((x * x).sum(axis, keepdims=True) + epsilon)
