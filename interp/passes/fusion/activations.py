"""Rewrites of spelled-out GELU (by erf or by tanh), Softmax and LogSoftmax.

A softmax that does not subtract the maximum is left alone: it overflows where the operators do not.
"""

import math

from interp.ir.dtypes import Array, dtype_name
from interp.ops.elementwise.activations import Gelu
from interp.ops.elementwise.functions import Erf, Exp, Log, Tanh
from interp.ops.nn.softmax import LogSoftmax, Softmax
from interp.ops.reduction.reduce import ReduceMax, ReduceSum
from interp.ops.tensor import Tensor, where
from interp.passes.fusion.patterns import Constant, Either, Match, Op, Pattern, Var
from interp.passes.fusion.rewrite import FLOATS, WIDE_FLOATS, Declined, rewrite

_SCALE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715
_TOLERANCES = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 1e-6, "float64": 1e-15}
"""How far a constant may be from its true value. Those in float32 are often typed to six digits."""
X = Var()


def _near(wanted: float) -> Pattern:
    def is_near(array: Array) -> bool:
        tolerance = _TOLERANCES.get(dtype_name(array.dtype), 0)
        return array.size == 1 and math.isclose(float(array.item()), wanted, rel_tol=tolerance)

    return Constant(is_near)


def _times(x: Pattern, factor: float) -> Pattern:
    return x * _near(factor) | x / _near(1 / factor)


def _quadratic(factor: float) -> Pattern:
    return _times(X.square(), factor) | _times(X, factor) * X


def _cubic(factor: float) -> Pattern:
    cube = X**3 | X.square() * X
    return Either(_times(cube, factor), _quadratic(factor) * X, _times(X, factor) * X.square())


def _product(factor: float, other: Pattern) -> Pattern:
    """Match `factor * X * other`, however it is associated."""
    return Either(_times(X * other, factor), _times(X, factor) * other, X * _times(other, factor))


POLYNOMIAL = Either(
    _times(X + _cubic(_CUBIC), _SCALE),
    _product(_SCALE, _quadratic(_CUBIC) + 1),
    _times(X, _SCALE) + _cubic(_SCALE * _CUBIC),
    X * (_quadratic(_SCALE * _CUBIC) + _near(_SCALE)),
)
TANH = Op(Tanh, POLYNOMIAL)
CURVE = Op(Erf, _times(X, math.sqrt(0.5))) | TANH


@rewrite(_product(0.5, CURVE + 1) | X * (_times(CURVE, 0.5) + 0.5), WIDE_FLOATS)
def gelu(match: Match) -> Tensor:
    x = match[X]
    y = Gelu(approximate="tanh" if TANH in match else "none")(x)
    # At -∞ the operator takes its limit, but the formula is ∞ · 0.
    return where(x.equals(-math.inf), math.nan, y)


MAXIMUM = Op(ReduceMax, X)
SHIFTED = X - MAXIMUM
WEIGHTS = Op(Exp, SHIFTED)
TOTAL = Op(ReduceSum, WEIGHTS)


@rewrite(WEIGHTS / TOTAL | WEIGHTS * TOTAL.reciprocal(), WIDE_FLOATS)
def softmax(match: Match) -> Tensor:
    return Softmax(axis=_reduced_axis(match))(match[X])


@rewrite(SHIFTED - Op(Log, TOTAL) | X - (Op(Log, TOTAL) + MAXIMUM), FLOATS)
def log_softmax(match: Match) -> Tensor:
    return LogSoftmax(axis=_reduced_axis(match))(match[X])


def _reduced_axis(match: Match) -> int:
    if len(axes := match.reduced_axes()) != 1:
        raise Declined("its reductions do not all keep one and the same axis")
    return axes[0]
