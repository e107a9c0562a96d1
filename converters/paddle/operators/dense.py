"""Matrix products, and the layers that usually follow them."""

from typing import Literal, TypeAlias

import numpy as np

from interp.ops.elementwise.activations import Relu
from interp.ops.layout.reshape import Expand, Flatten
from interp.ops.nn.normalization import BatchNormalization, LayerNormalization
from interp.ops.random.dropout import Dropout
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor, apply, where

from ..arguments import Scalar
from ..context import Context
from ..sizes import reshaped, shape_of
from ..table import desc, pir


@desc("matmul_v2", transpose_x="trans_x", transpose_y="trans_y")
@desc("matmul")
@pir("matmul")
def matmul(
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Tensor:
    x = x.swapaxes(-1, -2) if transpose_x and x.rank > 1 else x
    y = y.swapaxes(-1, -2) if transpose_y and y.rank > 1 else y
    return x @ y if alpha == 1 else x @ y * alpha


@desc("mul")
def flat_matmul(
    x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Tensor:
    """Each input is a matrix whose rows are its first so many axes."""
    product = Flatten(axis=x_num_col_dims)(x) @ Flatten(axis=y_num_col_dims)(y)
    return reshaped(product, shape_of(x, 0, x_num_col_dims), shape_of(y, y_num_col_dims))


@desc("fc", x="Input", ignore="@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@")
def fully_connected(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    padding_weights: Literal[False] = False,
) -> Tensor:
    y = flat_matmul(x, w, x_num_col_dims=in_num_col_dims)
    y = y if bias is None else y + bias.reshape(-1)
    return Relu()(y) if activation_type else y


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
    """Momentum only moves the running statistics, which a run never changes."""
    stored = use_global_stats or (is_test and not trainable_statistics)
    op = BatchNormalization(epsilon=epsilon, training_mode=not stored)
    scale = _filled(1, mean, shape_of(mean)) if scale is None else scale
    bias = _filled(0, mean, shape_of(mean)) if bias is None else bias
    if layout.endswith("C") and x.rank > 2:
        return op(x.swapaxes(1, -1), scale, bias, mean, variance).swapaxes(1, -1)
    return op(x, scale, bias, mean, variance)


@desc("layer_norm", outputs="Y")
@pir("layer_norm")
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    """The scale and the bias are flat, however many axes are normalised."""
    axis = checked_axis(begin_norm_axis, x.rank, "begin_norm_axis")
    shape = shape_of(x, axis)

    def shaped(flat: Tensor) -> Tensor:
        return (flat if flat.rank == 1 == x.rank - axis else reshaped(flat, shape)).astype(x.dtype)

    scale = _filled(1, x, shape) if scale is None else shaped(scale)
    op = LayerNormalization(axis=axis - x.rank, epsilon=epsilon)
    return op(x, scale, None if bias is None else shaped(bias))


def _filled(number: float, like: Tensor, shape: Tensor) -> Tensor:
    return Expand()(like.like(number), shape)


_DropoutMode: TypeAlias = Literal["downgrade_in_infer", "downscale_in_infer", "upscale_in_train"]
_DROPOUT_SOURCES = {"p": "dropout_prob", "mode": "dropout_implementation"}


@desc("dropout", outputs="Out Mask", seed="seed", ignore="Seed", **_DROPOUT_SOURCES)
@pir("dropout", inputs="x _ p")
def dropout(
    x: Tensor,
    *,
    p: Scalar | None = None,
    mode: _DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """A fixed seed gives the same mask in each run, though not the one that Paddle draws."""
    p = x.like(0.5) if p is None else p.astype(x.dtype)
    y, mask = x, None
    if not is_test:
        y, kept = apply(Dropout(seed=seed if fix_seed else None), x, p, True)
        mask = kept.astype(np.uint8)
    return y if mode == "upscale_in_train" else y * (1 - p), mask


@desc(
    "dropout_grad", dy="Out@GRAD", outputs="X@GRAD", ignore="Mask seed fix_seed", **_DROPOUT_SOURCES
)
@pir("dropout_grad", inputs="_ dy p")
def dropout_grad(
    dy: Tensor,
    *,
    p: Scalar | None = None,
    mode: _DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    context: Context,
) -> Tensor:
    """It reads the forward pass's mask, since translating that pass again would draw another."""
    p = dy.like(0.5) if p is None else p.astype(dy.dtype)
    if is_test:
        return dy if mode == "upscale_in_train" else dy * (1 - p)
    slots = context.operation.inputs
    (name,) = slots.get("Mask") or slots["0"]
    kept = Tensor(context.scope.find(name)) != 0
    return where(kept, dy / (1 - p) if mode == "upscale_in_train" else dy, 0)
