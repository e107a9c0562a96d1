"""Floats of 16 bits, to and from float32. Formulas hold their bits as uint16.

Integer arithmetic does it on any processor, and F16C and NEON have instructions for float16.
Rounding is to even.
"""

from typing import Any

import numpy as np

from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.numbers import Num, ir_type, where
from interp.ir.dtypes import FLOAT32, INT32

_BITS = np.dtype(np.uint16)
_DROPPED = 13
"""The bits of a float32's mantissa that a float16 lacks."""
_REBIAS = (127 - 15) << 23
_MIN_NORMAL, _INFINITY, _NAN = 0x0400, 0x7C00, 0x7E00


def from_float16(x: Num) -> Num:
    word = x.astype(INT32)
    size = word & 0x7FFF
    normal = (size << _DROPPED) + where(size < _INFINITY, size.like(_REBIAS), 2 * _REBIAS)
    subnormal = (size.astype(FLOAT32) * 2.0**-24).bits(INT32)
    return (where(size < _MIN_NORMAL, subnormal, normal) | ((word ^ size) << 16)).bits(FLOAT32)


def to_float16(x: Num) -> Num:
    size = abs(x)
    normal = _rounded(size.bits(INT32) - _REBIAS, _DROPPED).at_most(_INFINITY)
    # Adding a half leaves a small number just the digits that a subnormal float16 has.
    subnormal = (size + 0.5).bits(INT32) & 0x7FF
    word = where(x.equals(x), where(size < 2.0**-14, subnormal, normal), _NAN)
    return word | ((x.bits(INT32) >> 16) & 0x8000)


def extend_float16(x: Num) -> Num:
    """Do `from_float16` in one instruction."""
    half = x.builder.bitcast(x.value, _half_type(x.lanes))
    return Num(x.builder, x.builder.fpext(half, ir_type(FLOAT32, x.lanes)), FLOAT32)


def truncate_to_float16(x: Num) -> Num:
    """Do `to_float16` in one instruction."""
    half = x.builder.fptrunc(x.value, _half_type(x.lanes))
    return Num(x.builder, x.builder.bitcast(half, ir_type(_BITS, x.lanes)), _BITS)


def _half_type(lanes: int) -> Any:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def from_bfloat16(x: Num) -> Num:
    return (x.astype(INT32) << 16).bits(FLOAT32)


def to_bfloat16(x: Num) -> Num:
    word = x.bits(INT32)
    return where(x.equals(x), _rounded(word, 16), (word >> 16) | 0x40)


def _rounded(word: Num, dropped: int) -> Num:
    return (word + ((1 << (dropped - 1)) - 1) + ((word >> dropped) & 1)) >> dropped
