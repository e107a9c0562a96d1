"""Arithmetic, comparisons and logic."""

from functools import reduce

from interp.ir.dtypes import BOOL
from interp.ops.elementwise import bitwise, logic
from interp.ops.elementwise.base import is_all
from interp.ops.operator import Operator
from interp.ops.paddle import elementwise as ops
from interp.ops.tensor import Tensor

from ..arguments import Scalar
from ..context import Context
from ..registry import both, desc, pir

_FAMILY: dict[str, type[ops.PaddleElementwise]] = {  # By PIR's names.
    "add": ops.PaddleAdd,
    "subtract": ops.PaddleSubtract,
    "multiply": ops.PaddleMultiply,
    "divide": ops.PaddleDivide,
    "maximum": ops.PaddleMaximum,
    "minimum": ops.PaddleMinimum,
    "elementwise_pow": ops.PaddlePower,
    "remainder": ops.PaddleRemainder,
    "floor_divide": ops.PaddleFloorDivide,
}
_DESC_FAMILY = {cls.name: cls for cls in _FAMILY.values()}
_COMPARISONS: dict[str, Operator] = {
    "equal": logic.Equal(),
    "less_than": logic.Less(),
    "less_equal": logic.LessOrEqual(),
    "greater_than": logic.Greater(),
    "greater_equal": logic.GreaterOrEqual(),
}
_CONNECTIVES: dict[str, tuple[Operator, Operator]] = {  # For bool, and for integers.
    "and": (logic.And(), bitwise.BitwiseAnd()),
    "or": (logic.Or(), bitwise.BitwiseOr()),
    "xor": (logic.Xor(), bitwise.BitwiseXor()),
    "not": (logic.Not(), bitwise.BitwiseNot()),
}
_LOGIC = [f"{kind}_{name}" for kind in ("logical", "bitwise") for name in _CONNECTIVES]


@desc(*_DESC_FAMILY)
@pir(*_FAMILY)
def elementwise(x: Tensor, y: Tensor, *, axis: int = -1, context: Context) -> Tensor:
    cls = _FAMILY.get(context.name) or _DESC_FAMILY[context.name]
    return context.with_lod(cls(axis=axis, rules=context.rules)(x, y), x)


@desc("scale", factor="ScaleTensor scale")
@pir("scale")
def scale(
    x: Tensor, factor: Scalar | None = None, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    # For integers, the factor and the bias are truncated first.
    if bias and not bias_after_scale:
        x += x.like(bias)
    if factor is not None and not is_all(factor.constant, 1):
        x *= factor.astype(x.dtype)
    return x + x.like(bias) if bias and bias_after_scale else x


@desc("increment")
@pir("increment", step="value")
def increment(x: Tensor, *, step: float = 1.0) -> Tensor:
    return x + x.like(step)


@desc("sum")
@pir("add_n")
def add_n(x: list[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, x)


@both(*_COMPARISONS)
def compare(x: Tensor, y: Tensor, *, axis: int = -1, context: Context) -> Tensor:
    return context.with_lod(_COMPARISONS[context.name](*_aligned(x, y, axis)), x)


@both("not_equal")
def not_equal(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return ~logic.Equal()(*_aligned(x, y, axis))


def _aligned(x: Tensor, y: Tensor, axis: int) -> list[Tensor]:
    """Cast `y` to the dtype of `x`, and align the input of lower rank at `axis`."""
    rank = max(x.rank, y.rank)
    pair = x, y.astype(x.dtype)
    return [
        t.unsqueeze(*range(t.rank, rank - axis)) if 0 <= axis < rank - t.rank else t for t in pair
    ]


@both(*_LOGIC)
def connective(x: Tensor, y: Tensor | None = None, *, context: Context) -> Tensor:
    kind, name = context.name.split("_")
    on_bools, on_bits = _CONNECTIVES[name]
    operands = [x] if y is None else [x, y]
    if kind == "bitwise" and x.dtype != BOOL:
        return on_bits(*operands)
    return on_bools(*(operand.astype(BOOL) for operand in operands))
