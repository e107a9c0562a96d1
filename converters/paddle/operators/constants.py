"""Tensors made from attributes and sizes, and copies."""

import math

import numpy as np

from interp.ir.dtypes import FLOAT32, INT32, Array, DType, finite_range, is_integer
from interp.ops.layout.reshape import Expand
from interp.ops.tensor import Tensor, as_tensor
from interp.support.errors import ModelError

from ..arguments import IntArray, Ints, Scalar
from ..context import Context
from ..sizes import shape_of
from ..table import desc, pir

VALUE_LISTS = "values fp32_values fp64_values int32_values int64_values bool_values"


def _array(numbers: tuple[object, ...], dtype: DType) -> Array:
    """PIR stores integers as doubles, which puts the greatest int64 just out of range."""
    if not all(isinstance(number, int | float | complex) for number in numbers):
        raise ModelError("has a value that is not a number")
    if is_integer(dtype):
        least, greatest = finite_range(dtype)
        numbers = tuple(int(min(max(n, least), greatest)) for n in numbers)  # type: ignore[call-overload]
    with np.errstate(over="ignore"):
        return np.array(numbers).astype(dtype) if numbers else np.empty(0, dtype)


@desc("fill_constant", value="value", tensor="ValueTensor")
@pir("full", inputs="")
@pir("full_with_tensor", inputs="tensor shape")
def full(
    *,
    shape: IntArray,
    dtype: DType = FLOAT32,
    value: object = 0.0,
    str_value: str = "",
    tensor: Scalar | None = None,
) -> Tensor:
    if str_value:
        value = int(str_value) if str_value.lstrip("-").isdecimal() else float(str_value)
    fill = as_tensor(_array((value,), dtype).reshape(())) if tensor is None else tensor
    return Expand()(fill.astype(dtype), shape)


@pir("full_int_array")
def full_int_array(*, value: Ints, dtype: DType) -> Tensor:
    return as_tensor(_array(value, dtype))


@desc("assign_value", ignore=VALUE_LISTS)
@pir("assign_value", inputs="_", ignore=VALUE_LISTS)
def assign_value(*, shape: Ints, dtype: DType, context: Context) -> Tensor:
    """Each release keeps the numbers in another attribute, and leaves the rest empty."""
    lists = (context.operation.attributes.get(name) for name in VALUE_LISTS.split())
    numbers = tuple(next(filter(None, lists), ()))
    if len(numbers) != math.prod(shape):
        raise ModelError(f"has {len(numbers)} values, but the shape {list(shape)}")
    return as_tensor(_array(numbers, dtype).reshape(shape))


@desc("assign", "share_data", "memcpy", ignore="dst_place_type")
@pir("assign", "share_data", "memcpy", ignore="dst_place_type")
@pir("assign_out", inputs="x _")
def assign(x: Tensor) -> Tensor:
    return x


@desc("cast", ignore="in_dtype", dtype="out_dtype")
@pir("cast")
def cast(x: Tensor, *, dtype: DType) -> Tensor:
    return x.astype(dtype)


@desc("shape", x="Input")
@pir("shape")
def shape(x: Tensor) -> Tensor:
    return shape_of(x).astype(INT32)


@pir("shape64")
def shape64(x: Tensor) -> Tensor:
    return shape_of(x)
