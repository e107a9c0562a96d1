"""Arrays converted between dtypes, by the rules of ONNX's Cast."""

from typing import Literal, TypeAlias

import numpy as np

from interp.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT64,
    STRING,
    UINT8,
    Array,
    DType,
    bit_width,
    dtype_name,
    finite_range,
    is_float,
    is_integer,
)
from interp.ops.arrays import widen
from interp.support.deadline import interruptible
from interp.support.errors import InputError

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_E8M0_BIAS, _E8M0_NAN = 127, 255
_SPECIAL_TEXTS = {"inf": "INF", "-inf": "-INF", "nan": "NaN"}


def convert(
    x: Array, dtype: DType, *, saturate: bool = True, round_mode: RoundMode = "up"
) -> Array:
    """`x` in `dtype`. Floats round to even or truncate to integers, and integers wrap.

    `saturate` applies to the 8-bit floats, and `round_mode` to float8e8m0 alone. Floats of fewer
    bits have neither infinity nor NaN, so they always saturate.
    """
    x = np.asarray(x) if isinstance(x, np.generic) else x
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return _to_text(x)
    x = _parse(x, dtype) if x.dtype == STRING else _in_plain_dtype(x)
    if dtype_name(dtype) == "float8_e8m0fnu":
        return _to_power_of_two(x, saturate, round_mode).view(dtype)
    if saturate and is_float(dtype) and bit_width(dtype) == 8:
        x = np.clip(x if is_float(x.dtype) else x.astype(FLOAT32), *finite_range(dtype))
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _truncated(x, dtype)
    return x.astype(dtype, copy=False)


def _truncated(x: Array, dtype: DType) -> Array:
    """ONNX leaves NaN and overflow open. NaN gives 0; the rest saturates at 64 bits, and wraps."""
    wide = dtype if dtype == np.uint64 else INT64
    low, high = finite_range(wide)
    whole = np.where((x > low) & (x < high + 1.0), x, 0).astype(wide)
    whole = np.where(x <= low, wide.type(low), np.where(x >= high + 1.0, wide.type(high), whole))
    return whole.astype(dtype, copy=False)


def _in_plain_dtype(x: Array) -> Array:
    """The same values in a dtype that converts to every other, as the narrow ones do not."""
    return x.astype(INT8) if is_integer(x.dtype) and bit_width(x.dtype) < 8 else widen(x)


def _to_power_of_two(x: Array, saturate: bool, round_mode: RoundMode) -> Array:
    """The codes of float8e8m0, which has no sign and no zero."""
    size = abs(x.astype(FLOAT64))
    inside = np.clip(size, 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)
    fraction, exponent = np.frexp(inside)
    carry = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    undefined = np.isnan(size) if saturate else size != inside
    return np.where(undefined, _E8M0_NAN, exponent - 1 + carry + _E8M0_BIAS).astype(UINT8)


def _to_text(x: Array) -> Array:
    """A float gets the fewest digits that read back as itself, and no exponent."""
    if x.dtype.kind in "iu":
        return x.astype(str).astype(STRING)
    plain = x.astype(INT8) if x.dtype == BOOL else _in_plain_dtype(x)
    texts = [np.format_float_positional(number, trim="-") for number in interruptible(plain.flat)]
    return np.array([_SPECIAL_TEXTS.get(text, text) for text in texts], STRING).reshape(x.shape)


def _parse(x: Array, dtype: DType) -> Array:
    """The numbers that strings spell, in the widest dtype of the same kind as `dtype`."""
    whole = is_integer(dtype)
    numbers = [_parse_number(text, whole) for text in interruptible(x.flat)]
    return np.array(numbers, np.uint64 if whole else FLOAT64).reshape(x.shape)


def _parse_number(text: str, whole: bool) -> float:
    try:
        if not whole:
            return float(text)
        return int(text if text.strip().lstrip("+-").isdigit() else float(text)) % 2**64
    except (ValueError, OverflowError):
        kind = "an integer" if whole else "a number"
        raise InputError(f"cannot read the string {text!r} as {kind}") from None
