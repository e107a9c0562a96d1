"""Conversions between dtypes."""

from interp.ir.dims import Dim, at_least, differ
from interp.ir.dtypes import (
    BOOL,
    INT32,
    INT64,
    STRING,
    UINT8,
    Array,
    DType,
    bit_width,
    dtype_name,
    finite_range,
)
from interp.ir.guards import assume_at_least, may_assume
from interp.ir.types import TensorType
from interp.ops.elementwise.base import Elementwise, track_each
from interp.ops.elementwise.conversion import RoundMode, convert
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError

__all__ = ["BitCast", "Cast", "CastLike", "convert"]


@operator
class Cast(Elementwise):
    to: DType
    saturate: bool = True
    round_mode: RoundMode = "up"

    def infer(self, x: TensorType) -> TensorType:
        if (x.dtype.kind == "c") != (self.to.kind == "c"):
            raise ShapeError(f"cannot convert {dtype_name(x.dtype)} to {dtype_name(self.to)}")
        return x.with_dtype(self.to)

    def eval(self, x: Array) -> Array:
        return convert(x, self.to, saturate=self.saturate, round_mode=self.round_mode)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad

    def simplify(self, x: Tensor) -> Tensor | None:
        return x if x.dtype == self.to else None

    def track(self, x: TensorType) -> Array:
        return track_each(self._convert_dim, x)

    def _convert_dim(self, dim: Dim) -> Dim | None:
        if self.to == BOOL:
            return True if differ(dim, 0) else False if dim == 0 else None
        low, high = map(int, finite_range(self.to))
        if isinstance(dim, int):
            return (dim - low) % (high - low + 1) + low
        return dim if self.to == INT64 or (self.to == INT32 and _fits(dim, low, high)) else None


def _fits(dim: Dim, low: int, high: int) -> bool:
    """Exporters pass shapes through int32 all the time. A plan checks that they do not wrap."""
    if may_assume():
        return assume_at_least(dim, low) and assume_at_least(high, dim)
    return not (at_least(dim, high + 1) or at_least(low - 1, dim))


@operator
class CastLike(Operator):
    saturate: bool = True
    round_mode: RoundMode = "up"

    def expand(self, x: Tensor, like: Tensor) -> Tensor:
        return Cast(to=like.dtype, **self.set_attributes())(x)

    def simplify(self, x: Tensor, like: Tensor) -> Tensor:
        """Only the dtype of `like` matters, so a constant `x` can be folded."""
        return self.expand(x, like)

    def track(self, x: TensorType, like: TensorType) -> Array:
        return Cast(to=like.dtype).track(x)


@operator
class BitCast(Elementwise):
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        if STRING in (x.dtype, self.to) or bit_width(x.dtype) != bit_width(self.to):
            raise ShapeError(
                f"cannot reinterpret {dtype_name(x.dtype)} as {dtype_name(self.to)}: "
                "they must have the same number of bits, and not be strings"
            )
        return x.with_dtype(self.to)

    def eval(self, x: Array) -> Array:
        # Kernels rely on a bool's byte being 0 or 1.
        return x.view(UINT8) != 0 if self.to == BOOL else x.view(self.to)

    def grad(self, out: Outputs, x: Tensor) -> tuple[Tensor, ...]:
        """Bits that are read as another kind of float have no gradient."""
        return (out.grad,) if x.dtype == self.to else ()
