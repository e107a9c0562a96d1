"""Circular functions of float32 vectors, as accurate for huge angles as for small ones."""

import math
from collections.abc import Sequence

from interp.backends.cpu.codegen.emit import Variable, across_lanes
from interp.backends.cpu.codegen.numbers import Num, where
from interp.backends.cpu.elementwise.functions import ROUNDER, polynomial
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32

_SIN = (1, -0.166666593, 0.00833305966, -1.98090886e-4, 2.60458216e-6)
"""sin(x) / x, in x², to a little over π / 2."""
_ATAN = (
    *(1, -0.333331527, 0.199937728, -0.142110551, 0.106660035),
    *(-0.0755221164, 0.0432118265, -0.016367905, 0.00292068604),
)
"""atan(x) / x, in x², up to x = 1."""

_DIGITS = (0x517CC1B, 0x727220A, 0x94FE13A, 0xBE8FA9A, 0x6EE06DB, 0x14ACC9E, 0x21C820F)
_PIECES = [digits * 2.0 ** (-28 * place) for place, digits in enumerate(_DIGITS, 1)]
"""Terms that add up to 1 / π. A float32 times any of them is exact in float64."""
_LARGE = 2.0**20
"""The angle below which all pieces but the first can be taken together."""


def _sine(terms: Sequence[Num]) -> Num:
    """Return the sine of π times the sum of float64 `terms`, taking out integers on the way."""
    rest, wholes = terms[0], terms[0].like(0)
    for term in terms[1:]:
        whole = rest.intrinsic("rint")
        rest, wholes = rest - whole + term, wholes + whole
    angle = (rest * math.pi).astype(FLOAT32)
    sign = (wholes.astype(FLOAT32) + ROUNDER).bits(INT32) << 31
    return ((angle * polynomial(angle * angle, _SIN)).bits(INT32) ^ sign).bits(FLOAT32)


def _shifted_sine(x: Num, half_turns: float) -> Num:
    """Return sin(x + π · half_turns). Large angles are reduced after Payne and Hanek (1983)."""
    wide, is_large = x.astype(FLOAT64), abs(x) >= _LARGE
    result = Variable(_sine([wide.fma(_PIECES[0], half_turns), wide * sum(_PIECES[1:])]))
    with x.builder.if_then(across_lanes(is_large, Num.__or__).value, likely=False):
        terms = [wide * piece for piece in _PIECES]
        terms = [term - (term * 0.5).intrinsic("rint") * 2 for term in terms]
        exact = _sine([wide.like(half_turns), *terms, wide.like(0)])
        result.value = where(is_large, exact, result.value)
    return result.value


def sin(x: Num) -> Num:
    return where(x.equals(0), x, _shifted_sine(x, 0))


def cos(x: Num) -> Num:
    return _shifted_sine(x, 0.5)


def tan(x: Num) -> Num:
    return sin(x) / cos(x)


def atan(x: Num) -> Num:
    is_steep = abs(x) > 1
    slope = where(is_steep, 1 / abs(x), abs(x))
    angle = slope * polynomial(slope * slope, _ATAN)
    return where(is_steep, math.pi / 2 - angle, angle).intrinsic("copysign", x)
