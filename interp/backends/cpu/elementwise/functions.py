"""Elementary functions of float32 vectors.

The polynomials are minimax fits, lowest power first, with errors near float32's rounding. NaN and
the infinities give what NumPy gives.
"""

import math
from collections.abc import Sequence

from interp.backends.cpu.codegen.numbers import Num, where
from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

LOG2_E = math.log2(math.e)
_LN2_HIGH = 0.693359375
"""ln 2 to 9 bits, so that its product with an exponent is exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH
ROUNDER = 1.5 * 2**23
"""The number whose addition rounds a float to an integer, which then stands in the low bits."""
_BIAS, _MANTISSA_BITS = 127, 23

_EXP = (1, 1.00000003, 0.499999942, 0.166664316, 0.0416680033, 0.00837413406, 0.00138435469)
_EXP2 = (1, 0.693146978, 0.240222424, 0.0555073347, 0.00967149822, 0.0013264754)
_TANH = (1, -0.333328105, 0.133191323, -0.0526027981, 0.0163376889)
"""tanh(x) / x, in x², up to x = 0.55."""
_ERF = (
    *(1.12837917, -0.376126271, 0.112836002, -0.0268544447),
    *(0.00518953549, -8.02084244e-4, 7.88912297e-5),
)
"""erf(x) / x, in x², up to x = 1."""
_LOG2_TAIL = (
    *(-1, -1.15112591, -0.45901324, -0.0530842233),
    *(0.007869613, -7.05607513e-4, 2.59151465e-5),
)
"""log2 of the normal distribution's mass beyond x. It falls from exactly 1/2 to 0, at x = 14."""


def polynomial(x: Num, coefficients: Sequence[float]) -> Num:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _power_of_two(biased_exponent: Num) -> Num:
    return (biased_exponent << _MANTISSA_BITS).bits(FLOAT32)


def exp(x: Num) -> Num:
    """Return eˣ. The power of two is applied in halves, to overflow and underflow gradually."""
    x = x.at_least(-104).at_most(89)
    shifted = x.fma(LOG2_E, ROUNDER)
    whole = shifted - ROUNDER
    rest = whole.fma(-_LN2_LOW, whole.fma(-_LN2_HIGH, x))
    exponent = shifted.bits(INT32) - shifted.like(ROUNDER).bits(INT32)
    half = exponent >> 1
    scaled = polynomial(rest, _EXP) * _power_of_two(half + _BIAS)
    return scaled * _power_of_two(exponent - half + _BIAS)


def exp2_of_negative(x: Num, plus: int = 0) -> Num:
    """Return 2 to the `x + plus`, for `x` ≤ 0: quicker than `exp`, but subnormals become 0."""
    bias = _BIAS + plus
    x = x.at_least(-bias)
    shifted = x + (ROUNDER + bias)
    rest = x - (shifted - (ROUNDER + bias))
    return polynomial(rest, _EXP2) * _power_of_two(shifted.bits(INT32))


def _split_logarithm(x: Num, dtype: DType, terms: int) -> tuple[Num, Num]:
    """Return the exponent of a power of two near `x`, and the log of the factor `m` left over.

    The log is the series of 2 atanh((m - 1) / (m + 1)).
    """
    subnormal = x < 2.0**-126
    bits = where(subnormal, x * 2.0**_MANTISSA_BITS, x).bits(INT32)
    exponent = (bits - x.like(math.sqrt(0.5)).bits(INT32)) >> _MANTISSA_BITS
    mantissa = (bits - (exponent << _MANTISSA_BITS)).bits(FLOAT32).astype(dtype)
    whole = where(subnormal, exponent - _MANTISSA_BITS, exponent).astype(dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    return whole, ratio * polynomial(ratio * ratio, [2 / odd for odd in range(1, 2 * terms, 2)])


def log(x: Num) -> Num:
    whole, series = _split_logarithm(x, FLOAT32, 5)
    result = whole.fma(_LN2_HIGH, whole.fma(_LN2_LOW, series))
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def _exp2_in_float64(x: Num) -> Num:
    """Return 2 to the power of a float64 of moderate size, to 11 digits."""
    rounder = 1.5 * 2**52 + 1023
    shifted = x + rounder
    series = [math.log(2) ** n / math.factorial(n) for n in range(10)]
    return polynomial(x - (shifted - rounder), series) * (shifted.bits(INT64) << 52).bits(FLOAT64)


def power(x: Num, y: Num) -> Num:
    """Return C's `pow`, computed in float64, so that a power which float32 holds is exact."""
    size, y = abs(x), y.astype(FLOAT64)
    whole, series = _split_logarithm(size, FLOAT64, 8)
    special = where(size.equals(0), -math.inf, size).astype(FLOAT64)
    is_ordinary = (size > 0) & (size < math.inf)
    exponent = y * where(is_ordinary, series.fma(LOG2_E, whole), special)
    exponent = exponent.at_least(-151).at_most(129)
    result = _exp2_in_float64(exponent).astype(FLOAT32)
    is_whole, is_even = (each.equals(each.intrinsic("rint")) for each in (y, y * 0.5))
    result = where(is_whole & ~is_even, result.intrinsic("copysign", x), result)
    result = where(is_ordinary & (x < 0) & ~is_whole, math.nan, result)
    return where(y.equals(0) | x.equals(1) | (x.equals(-1) & is_even), 1, result)


def log1p(x: Num) -> Num:
    """Return log(1 + x). The quotient undoes the rounding of 1 + x (Goldberg, 1991)."""
    total = x + 1
    return where(total.equals(1) | x.equals(math.inf), x, log(total) * (x / (total - 1)))


def sigmoid(x: Num) -> Num:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def tanh(x: Num) -> Num:
    small = exp2_of_negative(abs(x) * (-2 * LOG2_E))
    far = ((1 - small) / (1 + small)).intrinsic("copysign", x)
    return where(abs(x) < 0.55, x * polynomial(x * x, _TANH), far)


def _normal_tail(x: Num) -> Num:
    return exp2_of_negative(polynomial(abs(x).at_most(14), _LOG2_TAIL))


def erf(x: Num) -> Num:
    far = _normal_tail(x * math.sqrt(2)).fma(-2, 1).intrinsic("copysign", x)
    return where(abs(x) < 1, x * polynomial(x * x, _ERF), far)


def gelu(x: Num) -> Num:
    return _normal_tail(x).fma(-abs(x).at_most(14), x.at_least(0))


def gelu_tanh(x: Num) -> Num:
    """Return GELU's tanh form, by way of (1 + tanh(u)) / 2 = sigmoid(2u)."""
    slope = 2 * math.sqrt(2 / math.pi) * LOG2_E
    small = exp2_of_negative(abs(x) * (x * x).fma(-0.044715 * slope, -slope))
    return x.at_least(-14) * where(x < 0, small, 1) / (1 + small)
