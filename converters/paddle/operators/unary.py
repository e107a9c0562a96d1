"""Mathematical functions of one element at a time."""

import math

from interp.ir.dtypes import BOOL, FLOAT32, finite_range, is_float
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Ceil, Floor, Log, Round, Sign, Sqrt
from interp.ops.elementwise.logic import IsInf, IsNaN
from interp.ops.layout.reshape import Expand
from interp.ops.registry import find_operator
from interp.ops.tensor import Tensor, where

from ..arguments import Scalar
from ..context import Context
from ..registry import both, desc, pir
from ..sizes import shape_of

_AS_IN_ONNX = (
    *("exp", "expm1", "log", "log1p", "sqrt", "reciprocal", "erf", "softsign"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)


def _as_float(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(FLOAT32)


@both(*_AS_IN_ONNX)
def function(x: Tensor, *, context: Context) -> Tensor:
    namesake = find_operator(context.name.capitalize())
    assert namesake
    return namesake()(_as_float(x))


@both("log2", "log10")
def logarithm(x: Tensor, *, context: Context) -> Tensor:
    return Log()(_as_float(x)) / math.log(int(context.name.removeprefix("log")))


@both("rsqrt")
def rsqrt(x: Tensor) -> Tensor:
    return 1 / Sqrt()(_as_float(x))


@both("square")
def square(x: Tensor) -> Tensor:
    return x * x


@desc("pow")
@pir("pow", inputs="x", factor="y")
def power(x: Tensor, factor: Scalar) -> Tensor:
    return x ** factor.astype(x.dtype)


@both("abs")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@both("sign")
def sign(x: Tensor) -> Tensor:
    return Sign()(x)


@both("floor")
def floor(x: Tensor) -> Tensor:
    return Floor()(x) if is_float(x.dtype) else x


@both("ceil")
def ceil(x: Tensor) -> Tensor:
    return Ceil()(x) if is_float(x.dtype) else x


@both("trunc")
def trunc(x: Tensor) -> Tensor:
    return where(x < 0, ceil(x), floor(x))


@both("round")
def round_(x: Tensor, *, decimals: int = 0, context: Context) -> Tensor:
    if not is_float(x.dtype):
        return x
    if decimals:
        return round_(x * 10.0**decimals, context=context) / 10.0**decimals
    return Round()(x) if context.rules.samples_as_paddle_3 else round_half_away(x)


def round_half_away(x: Tensor) -> Tensor:
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + Sign()(x), whole)


@desc("isnan_v2")
@pir("isnan")
def isnan(x: Tensor) -> Tensor:
    return IsNaN()(x) if is_float(x.dtype) else _all_false(x)


@desc("isinf_v2")
@pir("isinf")
def isinf(x: Tensor) -> Tensor:
    return IsInf()(x) if is_float(x.dtype) else _all_false(x)


@desc("isfinite_v2")
@pir("isfinite")
def isfinite(x: Tensor) -> Tensor:
    return ~(isnan(x) | isinf(x))


def _all_false(x: Tensor) -> Tensor:
    return Expand()(x.like(0).astype(BOOL), shape_of(x))


@desc("clip", low="Min min", high="Max max")
@pir("clip")
def clip(x: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return Clip()(x, _bound(low, x), _bound(high, x))


def _bound(bound: Tensor, x: Tensor) -> Tensor:
    """Convert a bound to the dtype of `x`. A missing one is a float, maybe beyond its range."""
    if bound.constant is None:
        return bound.astype(x.dtype)
    least, greatest = finite_range(x.dtype)
    number = bound.constant.item()
    is_infinite = is_float(x.dtype) and math.isinf(number)
    return x.like(number if is_infinite else min(max(number, least), greatest))
