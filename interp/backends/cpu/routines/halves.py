"""Floats of 16 bits, to and from float32. Formulas hold their bits as uint16.

Integer arithmetic does it alike on every processor. Rounding is to even.
"""

from interp.backends.cpu.codegen.numbers import Num, where
from interp.ir.dtypes import FLOAT32, INT32

_DROPPED = 13
"""The bits of a float32's mantissa that a float16 lacks."""
_REBIAS = (127 - 15) << 23
_LEAST_NORMAL, _INFINITY, _NAN = 0x0400, 0x7C00, 0x7E00


def from_float16(x: Num) -> Num:
    word = x.astype(INT32)
    size = word & 0x7FFF
    normal = (size << _DROPPED) + where(size < _INFINITY, size.like(_REBIAS), 2 * _REBIAS)
    subnormal = (size.astype(FLOAT32) * 2.0**-24).bits(INT32)
    return (where(size < _LEAST_NORMAL, subnormal, normal) | ((word ^ size) << 16)).bits(FLOAT32)


def to_float16(x: Num) -> Num:
    """Adding a half leaves a small number just the digits that a subnormal float16 has."""
    size = abs(x)
    normal = _rounded(size.bits(INT32) - _REBIAS, _DROPPED).at_most(_INFINITY)
    subnormal = (size + 0.5).bits(INT32) & 0x7FF
    word = where(x.equals(x), where(size < 2.0**-14, subnormal, normal), _NAN)
    return word | ((x.bits(INT32) >> 16) & 0x8000)


def from_bfloat16(x: Num) -> Num:
    return (x.astype(INT32) << 16).bits(FLOAT32)


def to_bfloat16(x: Num) -> Num:
    word = x.bits(INT32)
    return where(x.equals(x), _rounded(word, 16), (word >> 16) | 0x40)


def _rounded(word: Num, dropped: int) -> Num:
    return (word + ((1 << (dropped - 1)) - 1) + ((word >> dropped) & 1)) >> dropped
