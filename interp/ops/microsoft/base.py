"""What the operators of the domain com.microsoft share."""

from interp.ops.layout.sizes import Range
from interp.ops.operator import Operator
from interp.ops.rules import require_shape, same_dtype
from interp.ops.tensor import Operand, Tensor


class Contrib(Operator):
    domain = "com.microsoft"


def arange(count: Operand) -> Tensor:
    return Range()(0, count, 1)


def require_one_dtype(*inputs: Tensor | None) -> None:
    """Require one dtype of inputs that an expansion is about to widen."""
    same_dtype(*(x.type for x in inputs if x is not None))


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add one number for each index of the last axis, in the dtype of `x`."""
    if bias is None:
        return x
    require_shape(bias.type, x.shape[-1:], "the bias")
    return x + bias.astype(x.dtype)
