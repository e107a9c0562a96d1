"""A check of token counts that come as data, before a kernel trusts them."""

from interp.ir.dtypes import Array
from interp.ir.types import TensorType
from interp.ops.layout.gather import Gather
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor, where
from interp.support.errors import InputError


class CheckCounts(Operator):
    """`counts` as they are. One outside [0, limit] fails the run. Both are int64."""

    domain = "interp"

    message: str
    """The error, with the fields `{count}` and `{limit}`."""

    def infer(self, counts: TensorType, limit: TensorType) -> TensorType:
        return counts

    def eval(self, counts: Array, limit: Array) -> Array:
        for count in counts.ravel().tolist():
            if not 0 <= count <= limit.item():
                raise InputError(self.message.format(count=count, limit=limit.item()))
        return counts

    def expand(self, counts: Tensor, limit: Tensor) -> Tensor:
        """A Gather fails as well, in its own words, but would take a negative index."""
        return Gather()(arange(limit + 1), where(counts < 0, counts - (limit + 1), counts))
