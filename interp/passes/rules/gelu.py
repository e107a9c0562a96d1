"""GELU, by the error function and by its approximation with tanh."""

import math

from interp.ops.elementwise.activations import Gelu
from interp.ops.elementwise.functions import Erf, Tanh
from interp.ops.tensor import Tensor, where
from interp.passes.patterns import Either, Match, Near, Op, Pattern, Var
from interp.passes.rewrite import WIDE_FLOATS, rule
from interp.passes.rules.forms import square

_SLOPE = math.sqrt(2 / math.pi)
_BEND = 0.044715
X = Var()


def _times(x: Pattern, factor: float) -> Pattern:
    return x * Near(factor) | x / Near(1 / factor)


def _quadratic(factor: float) -> Pattern:
    return _times(square(X), factor) | _times(X, factor) * X


def _cubic(factor: float) -> Pattern:
    cube = X**3 | square(X) * X
    return Either(_times(cube, factor), _quadratic(factor) * X, _times(X, factor) * square(X))


def _product(factor: float, other: Pattern) -> Pattern:
    """`factor * X * other`, however it is associated."""
    return Either(_times(X * other, factor), _times(X, factor) * other, X * _times(other, factor))


POLYNOMIAL = Either(
    _times(X + _cubic(_BEND), _SLOPE),
    _product(_SLOPE, _quadratic(_BEND) + 1),
    _times(X, _SLOPE) + _cubic(_SLOPE * _BEND),
    X * (_quadratic(_SLOPE * _BEND) + Near(_SLOPE)),
)
TANH = Op(Tanh, POLYNOMIAL)
CURVE = Op(Erf, _times(X, math.sqrt(0.5))) | TANH


@rule(_product(0.5, CURVE + 1) | X * (_times(CURVE, 0.5) + 0.5), WIDE_FLOATS)
def gelu(match: Match) -> Tensor:
    """At -∞ the operator takes its limit, but the formula is ∞ · 0."""
    x = match[X]
    y = Gelu(approximate="tanh" if TANH in match else "none")(x)
    return where(x.equals(-math.inf), math.nan, y)
