"""Products other than matmul."""

from interp.ops.linalg.einsum import Einsum
from interp.ops.linalg.matmul import Gemm
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor

from ..context import Context
from ..table import desc, pir


@desc("bmm")
@pir("bmm")
def bmm(x: Tensor, y: Tensor) -> Tensor:
    require_rank(x.type, 3, "X")
    require_rank(y.type, 3, "Y")
    return x @ y


@desc("dot")
@pir("dot")
def dot(x: Tensor, y: Tensor, *, context: Context) -> Tensor:
    """The rows of matrices are multiplied in pairs. The classic rules keep the last axis."""
    require_shape(y.type, x.shape, "Y")
    stored = context.stored[0]
    return (x * y).sum(-1, keepdims=stored is not None and len(stored.dims) == x.rank)


@desc("addmm", addend="Input")
@pir("addmm")
def addmm(addend: Tensor, x: Tensor, y: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return Gemm(alpha=alpha, beta=beta)(x, y, addend)


@desc("einsum")
@pir("einsum")
def einsum(operands: list[Tensor], *, equation: str, context: Context) -> Tensor:
    return context.scalar(Einsum(equation=equation)(*operands))
