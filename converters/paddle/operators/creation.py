"""Tensors made from attributes and sizes, and copies."""

import math

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, finite_range, is_integer
from interp.ops.elementwise.arithmetic import Max
from interp.ops.layout.reshape import Expand
from interp.ops.layout.sizes import Range
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor, as_tensor, where
from interp.support.errors import ModelError

from ..arguments import IntArray, Ints, Scalar
from ..context import Context
from ..registry import both, desc, pir
from ..sizes import joined, shape_of, size_of, up_to

VALUE_LISTS = "values fp32_values fp64_values int32_values int64_values bool_values"


def _array(numbers: tuple[object, ...], dtype: DType) -> Array:
    """Convert numbers, clamping integers: PIR's doubles put the greatest int64 out of range."""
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


@both("assign_value", ignore=VALUE_LISTS, inputs="_")
def assign_value(*, shape: Ints, dtype: DType, context: Context) -> Tensor:
    # Each release keeps the numbers in another attribute, and leaves the rest empty.
    lists = (context.operation.attributes.get(name) for name in VALUE_LISTS.split())
    numbers = tuple(next(filter(None, lists), ()))
    if len(numbers) != math.prod(shape):
        raise ModelError(f"has {len(numbers)} values, but the shape {list(shape)}")
    return as_tensor(_array(numbers, dtype).reshape(shape))


@both("assign", "share_data", "memcpy", ignore="dst_place_type")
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


@desc("range")
@pir("arange")
def arange(start: Scalar, end: Scalar, step: Scalar, *, dtype: DType | None = None) -> Tensor:
    dtype = start.dtype if dtype is None else dtype
    return Range()(*(bound.astype(dtype) for bound in (start, end, step)))


@both("linspace")
def linspace(start: Scalar, stop: Scalar, num: Scalar, *, dtype: DType = FLOAT32) -> Tensor:
    # Each half is counted from its own end, so that both ends are exact.
    start, stop = (bound.astype(dtype).astype(FLOAT64) for bound in (start, stop))
    count = num.astype(INT64)
    steps = up_to(count)
    step = (stop - start) / Max()(count - 1, 1).astype(FLOAT64)
    rising = start + step * steps.astype(FLOAT64)
    falling = stop - step * (count - 1 - steps).astype(FLOAT64)
    return where(steps < Max()(count / 2, 1), rising, falling).astype(dtype)


@both("eye")
def eye(num_rows: Scalar, num_columns: Scalar | None = None, *, dtype: DType = FLOAT32) -> Tensor:
    rows = num_rows.astype(INT64)
    is_square = num_columns is None or num_columns.constant == -1
    columns = rows if num_columns is None or is_square else num_columns.astype(INT64)
    return up_to(rows).unsqueeze(1).equals(up_to(columns)).astype(dtype)


@desc("one_hot_v2", ignore="allow_out_of_range")  # A class out of range always turns nothing on.
@pir("one_hot")
def one_hot(x: Tensor, depth: Scalar, *, dtype: DType = FLOAT32) -> Tensor:
    return x.astype(INT64).unsqueeze(-1).equals(up_to(depth.astype(INT64))).astype(dtype)


@both("meshgrid")
def meshgrid(x: list[Tensor]) -> list[Tensor]:
    lines = [line.reshape(-1) for line in x]
    shape = joined([shape_of(line) for line in lines])
    return [
        Expand()(line.reshape(-1, *[1] * (len(x) - i)), shape) for i, line in enumerate(lines, 1)
    ]


@desc("fill_any_like", "fill_zeros_like")
@pir("full_like")
def full_like(x: Tensor, value: Scalar | None = None, *, dtype: DType | None = None) -> Tensor:
    return full(shape=shape_of(x), dtype=x.dtype if dtype is None else dtype, tensor=value)


@desc("fill_constant_batch_size_like", x="Input")
@pir("full_batch_size_like")
def full_batch_size_like(
    x: Tensor,
    *,
    shape: Ints,
    dtype: DType = FLOAT32,
    value: object = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    sizes: list[Tensor | int] = list(shape)
    batch = size_of(x, checked_axis(input_dim_idx, x.rank, "input_dim_idx"))
    sizes[checked_axis(output_dim_idx, len(shape), "output_dim_idx")] = batch
    return full(shape=joined(sizes), dtype=dtype, value=value, str_value=str_value)
