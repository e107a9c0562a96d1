"""Tensors that are made from sizes and a few numbers."""

from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from interp.ops.elementwise.arithmetic import Max
from interp.ops.layout.reshape import Expand
from interp.ops.layout.sizes import Range
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor, where

from ..arguments import Ints, Scalar
from ..positions import up_to
from ..sizes import joined, shape_of, size_of
from ..table import desc, pir
from .constants import full


@desc("range")
@pir("arange")
def arange(start: Scalar, end: Scalar, step: Scalar, *, dtype: DType | None = None) -> Tensor:
    dtype = start.dtype if dtype is None else dtype
    return Range()(*(bound.astype(dtype) for bound in (start, end, step)))


@desc("linspace")
@pir("linspace")
def linspace(start: Scalar, stop: Scalar, num: Scalar, *, dtype: DType = FLOAT32) -> Tensor:
    """Each half is counted from its own end, so that both ends are exact."""
    start, stop = (bound.astype(dtype).astype(FLOAT64) for bound in (start, stop))
    count = num.astype(INT64)
    steps = up_to(count)
    step = (stop - start) / Max()(count - 1, 1).astype(FLOAT64)
    rising = start + step * steps.astype(FLOAT64)
    falling = stop - step * (count - 1 - steps).astype(FLOAT64)
    return where(steps < Max()(count / 2, 1), rising, falling).astype(dtype)


@desc("eye")
@pir("eye")
def eye(num_rows: Scalar, num_columns: Scalar | None = None, *, dtype: DType = FLOAT32) -> Tensor:
    rows = num_rows.astype(INT64)
    is_square = num_columns is None or num_columns.constant == -1
    columns = rows if num_columns is None or is_square else num_columns.astype(INT64)
    return up_to(rows).unsqueeze(1).equals(up_to(columns)).astype(dtype)


@desc("one_hot_v2", ignore="allow_out_of_range")  # A class out of range always turns nothing on.
@pir("one_hot")
def one_hot(x: Tensor, depth: Scalar, *, dtype: DType = FLOAT32) -> Tensor:
    return x.astype(INT64).unsqueeze(-1).equals(up_to(depth.astype(INT64))).astype(dtype)


@desc("meshgrid")
@pir("meshgrid")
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
