"""Normalisation by the neighbouring channels."""

from interp.ir.dims import product
from interp.ir.guards import require_at_least
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank
from interp.ops.spatial.pool import AveragePool
from interp.ops.tensor import Tensor


@operator
class LRN(Operator):
    """Divide by a power of the mean square over a window of `size` channels."""

    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
    size: int

    def expand(self, x: Tensor) -> Tensor:
        require_float(x.type)
        require_rank(x.type, 2, "the input", or_more=True)
        require_at_least(self.size, 1, "size")
        pads = ((self.size - 1) // 2, 0, self.size // 2, 0)
        pool = AveragePool(kernel_shape=(self.size, 1), pads=pads, count_include_pad=True)
        wide = x.widened()
        squares = (wide * wide).reshape(x.shape[0], 1, x.shape[1], product(x.shape[2:]))
        mean = pool(squares).reshape(*x.shape)
        return (wide / (self.bias + self.alpha * mean) ** self.beta).astype(x.dtype)
