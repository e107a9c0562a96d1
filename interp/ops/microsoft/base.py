"""What com.microsoft's operators share."""

from interp.ops.operator import Operator
from interp.ops.rules import require_shape, same_dtype, types_of
from interp.ops.tensor import Tensor


class Contrib(Operator):
    domain = "com.microsoft"


def require_one_dtype(*inputs: Tensor | None) -> None:
    """Require one dtype of inputs that an expansion is about to widen."""
    same_dtype(*types_of(*inputs))


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    require_shape(bias.type, x.shape[-1:], "the bias")
    return x + bias.astype(x.dtype)
