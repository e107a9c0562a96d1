"""Conversions between dtypes."""

from interp.ir.dtypes import INT32, INT64, Array, DType
from interp.ir.types import TensorType
from interp.ops.elementwise.base import Elementwise
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.tensor import Tensor


@operator
class Cast(Elementwise):
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.to)

    def eval(self, x: Array) -> Array:
        return x.astype(self.to)

    def simplify(self, x: Tensor) -> Tensor | None:
        return x if x.dtype == self.to else None

    def track(self, x: TensorType) -> Array | None:
        return x.entries if self.to in (INT32, INT64) else None


@operator
class CastLike(Operator):
    def expand(self, x: Tensor, like: Tensor) -> Tensor:
        return Cast(to=like.dtype)(x)

    def simplify(self, x: Tensor, like: Tensor) -> Tensor:
        """Only the dtype of `like` matters, so a constant `x` can be folded."""
        return self.expand(x, like)
