"""Cast and its relatives."""

from typing import Literal, TypeAlias

import numpy as np

from interp.ir.dims import Dim, at_least, differ
from interp.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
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
from interp.ir.guards import assume_at_least, may_assume
from interp.ir.types import TensorType
from interp.ops.arrays import widen
from interp.ops.elementwise.base import Elementwise, track_each
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.tensor import Tensor
from interp.support.deadline import interruptible
from interp.support.errors import InputError, ShapeError

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_E8M0_BIAS, _E8M0_NAN = 127, 255
_SPECIAL_TEXTS = {"inf": "INF", "-inf": "-INF", "nan": "NaN"}


@operator
class Cast(Elementwise):
    to: DType
    saturate: bool = True
    round_mode: RoundMode = "up"

    def infer(self, x: TensorType) -> TensorType:
        if (x.dtype.kind == "c") != (self.to.kind == "c"):
            raise ShapeError(f"cannot convert {dtype_name(x.dtype)} to {dtype_name(self.to)}")
        return x.with_dtype(self.to)

    def eval(self, x: Array) -> Array:
        return convert(x, self.to, saturate=self.saturate, round_mode=self.round_mode)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad

    def simplify(self, x: Tensor) -> Tensor | None:
        return x if x.dtype == self.to else None

    def track(self, x: TensorType) -> Array:
        return track_each(self._convert_dim, x)

    def _convert_dim(self, dim: Dim) -> Dim | None:
        if self.to == BOOL:
            return True if differ(dim, 0) else False if dim == 0 else None
        low, high = map(int, finite_range(self.to))
        if isinstance(dim, int):
            return (dim - low) % (high - low + 1) + low
        return dim if self.to == INT64 or (self.to == INT32 and _fits(dim, low, high)) else None


def _fits(dim: Dim, low: int, high: int) -> bool:
    """Return whether `dim` fits a dtype's range, as exporters' int32 shapes do. Plans guard it."""
    if may_assume():
        return assume_at_least(dim, low) and assume_at_least(high, dim)
    return not (at_least(dim, high + 1) or at_least(low - 1, dim))


@operator
class CastLike(Operator):
    saturate: bool = True
    round_mode: RoundMode = "up"

    def expand(self, x: Tensor, like: Tensor) -> Tensor:
        return Cast(to=like.dtype, **self.set_attributes())(x)

    simplify = expand  # Only the dtype of `like` matters, so a constant `x` can be folded.

    def track(self, x: TensorType, like: TensorType) -> Array:
        return Cast(to=like.dtype).track(x)


@operator
class BitCast(Elementwise):
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        if STRING in (x.dtype, self.to) or bit_width(x.dtype) != bit_width(self.to):
            raise ShapeError(
                f"cannot reinterpret {dtype_name(x.dtype)} as {dtype_name(self.to)}: "
                "they must have the same number of bits, and not be strings"
            )
        return x.with_dtype(self.to)

    def eval(self, x: Array) -> Array:
        # Kernels rely on a bool's byte being 0 or 1.
        return x.view(UINT8) != 0 if self.to == BOOL else x.view(self.to)

    def grad(self, out: Outputs, x: Tensor) -> tuple[Tensor, ...]:
        # Bits that are read as another kind of float have no gradient.
        return (out.grad,) if x.dtype == self.to else ()


def convert(
    x: Array, dtype: DType, *, saturate: bool = True, round_mode: RoundMode = "up"
) -> Array:
    """Convert `x` to `dtype`. Floats round to even or truncate to integers, and integers wrap.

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
    """Truncate to integers. NaN gives 0 and overflow saturates at 64 bits; ONNX defines neither."""
    wide = dtype if dtype == np.uint64 else INT64
    low, high = finite_range(wide)
    whole = np.where((x > low) & (x < high + 1.0), x, 0).astype(wide)
    whole = np.where(x <= low, wide.type(low), np.where(x >= high + 1.0, wide.type(high), whole))
    return whole.astype(dtype, copy=False)  # Narrower integers wrap.


def _in_plain_dtype(x: Array) -> Array:
    """Widen a narrow dtype to one that converts to every other."""
    return x.astype(INT8) if is_integer(x.dtype) and bit_width(x.dtype) < 8 else widen(x)


def _to_power_of_two(x: Array, saturate: bool, round_mode: RoundMode) -> Array:
    """Return the codes of float8e8m0, which has no sign and no zero."""
    size = abs(x.astype(FLOAT64))
    inside = np.clip(size, 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)
    fraction, exponent = np.frexp(inside)
    carry = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    undefined = np.isnan(size) if saturate else size != inside
    return np.where(undefined, _E8M0_NAN, exponent - 1 + carry + _E8M0_BIAS).astype(UINT8)


def _to_text(x: Array) -> Array:
    """Format numbers. A float gets the fewest digits that read back as itself, and no exponent."""
    if x.dtype.kind in "iu":
        return x.astype(str).astype(STRING)
    plain = x.astype(INT8) if x.dtype == BOOL else _in_plain_dtype(x)
    texts = [np.format_float_positional(number, trim="-") for number in interruptible(plain.flat)]
    return np.array([_SPECIAL_TEXTS.get(text, text) for text in texts], STRING).reshape(x.shape)


def _parse(x: Array, dtype: DType) -> Array:
    """Parse strings as uint64 if `dtype` is an integer type, and else as float64."""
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
