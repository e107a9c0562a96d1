"""Matrix multiplication and other contractions."""

from typing import Literal

from interp.ops.elementwise.activations import Relu
from interp.ops.layout.reshape import Flatten
from interp.ops.linalg.einsum import Einsum
from interp.ops.linalg.matmul import Gemm
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor

from ..context import Context
from ..registry import both, desc, pir
from ..sizes import reshaped, shape_of


@desc("matmul_v2", transpose_x="trans_x", transpose_y="trans_y")
@both("matmul")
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
    """Multiply the inputs as matrices, whose rows are their first `num_col_dims` axes."""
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


@both("bmm")
def bmm(x: Tensor, y: Tensor) -> Tensor:
    require_rank(x.type, 3, "X")
    require_rank(y.type, 3, "Y")
    return x @ y


@both("dot")
def dot(x: Tensor, y: Tensor, *, context: Context) -> Tensor:
    """Multiply vectors, or matrices row by row. The classic rules keep the last axis."""
    require_shape(y.type, x.shape, "Y")
    stored = context.stored[0]
    return (x * y).sum(-1, keepdims=stored is not None and len(stored.dims) == x.rank)


@desc("addmm", addend="Input")
@pir("addmm")
def addmm(addend: Tensor, x: Tensor, y: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return Gemm(alpha=alpha, beta=beta)(x, y, addend)


@both("einsum")
def einsum(operands: list[Tensor], *, equation: str, context: Context) -> Tensor:
    return context.scalar(Einsum(equation=equation)(*operands))
