"""Paddle's elementwise operators, which broadcast from a given axis."""

from typing import ClassVar

from interp.ir.dims import Shape, differ
from interp.ir.dtypes import BOOL, FLOAT32, DType, is_float
from interp.ir.guards import require_equal
from interp.ir.types import TensorType, show_shape
from interp.ops.elementwise.arithmetic import Add, Div, Max, Min, Mod, Mul, Pow, Sub
from interp.ops.elementwise.functions import Round
from interp.ops.elementwise.logic import Xor
from interp.ops.operator import Operator
from interp.ops.paddle.base import PaddleOperator
from interp.ops.registry import operator
from interp.ops.rules import broadcast_shapes, require_broadcasts_to, same_dtype
from interp.ops.tensor import Tensor, where
from interp.support.errors import ShapeError


class PaddleElementwise(PaddleOperator):
    """A binary operator whose input of lower rank starts at `axis`. With -1, both end together."""

    standard: ClassVar[type[Operator]]
    axis: int = -1

    def combine(self, x: Tensor, y: Tensor) -> Tensor:
        return self.with_ties(self.standard)()(x, y)

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        first, second = self._aligned(x, y)
        if self.rules.accepts.two_way_broadcast:
            return TensorType(self._dtype(x, y), broadcast_shapes(first, second))
        require_broadcasts_to(y.with_shape(second), first, f"Y, from axis {self.axis} on,")
        return x.with_dtype(self._dtype(x, y))

    def expand(self, x: Tensor, y: Tensor) -> Tensor:
        dtype = self._dtype(x.type, y.type)
        x, y = map(_with_rank, (x, y), map(len, self._aligned(x.type, y.type)))
        if dtype == BOOL:
            return self.combine(x.astype(FLOAT32), y.astype(FLOAT32)).astype(BOOL)
        return self.combine(x.astype(dtype), y.astype(dtype))

    def _dtype(self, x: TensorType, y: TensorType) -> DType:
        promotes = self.rules.accepts.mixed_floats and is_float(x.dtype) and is_float(y.dtype)
        if not promotes or x.dtype == y.dtype:
            return same_dtype(x, y)
        return max(FLOAT32, x.dtype, y.dtype, key=lambda dtype: dtype.itemsize)

    def _aligned(self, x: TensorType, y: TensorType) -> tuple[Shape, Shape]:
        """Return both shapes, aligned at their last axes."""
        if x.rank >= y.rank:
            return x.shape, self._placed(y.shape, x.shape)
        if not self.rules.accepts.two_way_broadcast:
            raise ShapeError(
                f"the rank of Y must be in [0, {x.rank}], as X is {show_shape(x.shape)}, "
                f"but Y is {show_shape(y.shape)}"
            )
        return self._placed(x.shape, y.shape), y.shape

    def _placed(self, short: Shape, long: Shape) -> Shape:
        """Return `short` with trailing 1s added or taken off, to reach from `axis` to the end."""
        if self.axis == -1:
            return short
        accepts, equal_rank = self.rules.accepts, len(short) == len(long)
        fixed = max((i + 1 for i, dim in enumerate(short) if differ(dim, 1)), default=0)
        last = max(len(long) - max(fixed, 1), 0)
        if equal_rank and not accepts.shift_at_equal_rank:
            last = 0
        in_range = 0 <= self.axis <= last
        alike = equal_rank and (short == long if in_range else not any(map(differ, short, long)))
        if alike and accepts.any_axis_at_equal_shape:
            for a, b in zip(short, long, strict=True):
                require_equal(a, b, f"with axis {self.axis}, outside [-1, {last}], the sizes")
            return short
        if not in_range:
            raise ShapeError(
                f"axis {self.axis} is outside [-1, {last}], "
                f"where {show_shape(short)} fits into {show_shape(long)}"
            )
        room = len(long) - self.axis
        for dim in short[room:]:
            require_equal(dim, 1, f"with axis {self.axis}, a size that hangs over the end and 1")
        placed = short[:room] + (1,) * (room - len(short))
        if equal_rank and self.axis:  # Only the classic rules get here, and they never stretch X.
            require_broadcasts_to(TensorType(BOOL, placed), long, f"Y, from axis {self.axis} on,")
        return placed


def _with_rank(x: Tensor, rank: int) -> Tensor:
    if rank < x.rank:
        return x.squeeze(*range(rank, x.rank))
    return x if rank == x.rank else x.unsqueeze(*range(x.rank, rank))


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    """Return the remainder with the divisor's sign, which ONNX's Mod promises for integers only."""
    if not is_float(x.dtype):
        return Mod()(x, y)
    rest = Mod(fmod=True)(x, y)
    return where(Xor()(rest < 0, y < 0) & ~rest.equals(0), rest + y, rest)


@operator
class PaddleAdd(PaddleElementwise):
    name = "elementwise_add"
    standard = Add


@operator
class PaddleSubtract(PaddleElementwise):
    name = "elementwise_sub"
    standard = Sub


@operator
class PaddleMultiply(PaddleElementwise):
    name = "elementwise_mul"
    standard = Mul


@operator
class PaddleDivide(PaddleElementwise):
    """Division, which truncates integers."""

    name = "elementwise_div"
    standard = Div


@operator
class PaddleMaximum(PaddleElementwise):
    name = "elementwise_max"
    standard = Max


@operator
class PaddleMinimum(PaddleElementwise):
    name = "elementwise_min"
    standard = Min


@operator
class PaddlePower(PaddleElementwise):
    name = "elementwise_pow"
    standard = Pow


@operator
class PaddleRemainder(PaddleElementwise):
    name = "elementwise_mod"

    def combine(self, x: Tensor, y: Tensor) -> Tensor:
        return _remainder(x, y)


@operator
class PaddleFloorDivide(PaddleElementwise):
    name = "elementwise_floordiv"
    piecewise_constant = True

    def combine(self, x: Tensor, y: Tensor) -> Tensor:
        quotient, rest = x / y, _remainder(x, y)
        if is_float(x.dtype):  # Flooring the rounded quotient would make 10 of 1 // 0.1.
            return where(y.equals(0), quotient, Round()((x - rest) / y))
        return where(rest.equals(x - quotient * y), quotient, quotient - 1)
