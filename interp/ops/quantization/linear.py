"""Linear quantisation: `real = (code - zero point) * scale`, where a code is the stored number."""

from interp.ir.dims import ceil_div
from interp.ir.dtypes import (
    FLOAT32,
    INT32,
    UINT8,
    DType,
    bit_width,
    dtype_name,
    finite_range,
    is_float,
    is_integer,
)
from interp.ir.guards import require_at_least, require_equal
from interp.ops.elementwise.arithmetic import Clip, Max, Min
from interp.ops.elementwise.cast import Cast
from interp.ops.elementwise.functions import Round
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    checked_axis,
    require_dtype,
    require_number,
    require_shape,
    require_single,
)
from interp.ops.tensor import Tensor, apply, where
from interp.support.errors import ShapeError


def scalar(parameter: Tensor, name: str) -> Tensor:
    require_single(parameter.type, name)
    return parameter.reshape()


def centered(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """Return `x - zero_point` in float32, which is exact for codes of up to 16 bits."""
    if zero_point is None:
        return x.astype(FLOAT32)
    require_dtype(zero_point.type, x.dtype, "the zero point")
    if x.dtype == INT32:
        return (x - zero_point).astype(FLOAT32)
    return x.astype(FLOAT32) - zero_point.astype(FLOAT32)


def to_codes(
    scaled: Tensor, zero_point: Tensor | None, dtype: DType, *, saturate: bool = True
) -> Tensor:
    """Quantise values that are already divided by their scale. Ties go to even."""
    if not _is_code(dtype):
        raise ShapeError(f"cannot quantise to {dtype_name(dtype)}")
    if is_integer(dtype):
        scaled = Round()(scaled)
    if zero_point is not None:
        require_dtype(zero_point.type, dtype, "the zero point")
        scaled = scaled + zero_point.astype(scaled.dtype)
    if is_float(dtype):
        return Cast(to=dtype, saturate=saturate)(scaled)
    return Clip()(scaled, *map(scaled.like, finite_range(dtype))).astype(dtype)


def _is_code(dtype: DType) -> bool:
    return bit_width(dtype) <= 16 if is_integer(dtype) else is_float(dtype) and dtype.itemsize == 1


def _float_type(scale: Tensor) -> DType:
    """Return the precision that a scale stands for. Nothing is computed in int32 or float8e8m0."""
    require_number(scale.type, "the scale")
    return scale.dtype if is_float(scale.dtype) and scale.dtype.itemsize > 1 else FLOAT32


class LinearQuantization(Operator):
    """Quantisation with a scale for the tensor, for each index along `axis`, or for each block."""

    axis: int = 1
    block_size: int = 0
    output_dtype: DType | None = None

    def parameters(
        self, x: Tensor, scale: Tensor, zero_point: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the scale and the zero point, shaped to broadcast against `x`."""
        require_at_least(self.block_size, 0, "block_size")
        if zero_point is None:
            return self._shaped(x, scale, "the scale"), None
        require_equal(zero_point.type.size, scale.type.size, "the counts of zero points and scales")
        return self._shaped(x, scale, "the scale"), self._shaped(x, zero_point, "the zero point")

    def _shaped(self, x: Tensor, parameter: Tensor, name: str) -> Tensor:
        if parameter.type.size == 1 and (not self.block_size or parameter.rank < max(x.rank, 1)):
            return parameter.reshape()
        axis = checked_axis(self.axis, x.rank)
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if not self.block_size:
            require_shape(parameter.type, [length], name)
            return parameter.reshape(length, *[1] * len(after))
        blocks = ceil_div(length, self.block_size)
        require_shape(parameter.type, [*before, blocks, *after], name)
        if blocks == 1:
            return parameter
        repeated = parameter.unsqueeze(axis + 1)
        repeated = repeated.broadcast_to(*before, blocks, self.block_size, *after)
        repeated = repeated.reshape(*before, blocks * self.block_size, *after)
        return repeated.narrow(axis, 0, length).reshape(*x.shape)


@operator
class QuantizeLinear(LinearQuantization):
    piecewise_constant = True
    precision: DType | None = None
    saturate: bool = True

    def expand(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
        require_number(x.type)
        dtype = UINT8 if zero_point is None else zero_point.dtype
        precision = _float_type(scale) if self.precision is None else self.precision
        if not is_float(precision):
            raise ShapeError(f"precision must be a float type, but is {dtype_name(precision)}")
        scale, zero_point = self.parameters(x, scale, zero_point)
        scaled = x.astype(precision).widened() / scale.astype(precision).widened()
        dtype = dtype if self.output_dtype is None else self.output_dtype
        scaled = scaled.astype(precision).widened()
        return to_codes(scaled, zero_point, dtype, saturate=self.saturate)


@operator
class DequantizeLinear(LinearQuantization):
    def expand(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
        if not (_is_code(x.dtype) or x.dtype == INT32):
            raise ShapeError(f"cannot dequantise {dtype_name(x.dtype)}")
        dtype = _float_type(scale) if self.output_dtype is None else self.output_dtype
        if not is_float(dtype):
            raise ShapeError(f"output_dtype must be a float type, but is {dtype_name(dtype)}")
        scale, zero_point = self.parameters(x, scale, zero_point)
        scale = scale.astype(_float_type(scale)).widened()
        return (centered(x, zero_point).astype(scale.dtype) * scale).astype(dtype)


class MinMax(Operator):
    """The least and the greatest of 0 and all elements, which a device can find in one pass."""

    domain = "interp"

    def expand(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return Min()(x.min(), 0.0), Max()(x.max(), 0.0)


@operator
class DynamicQuantizeLinear(Operator):
    """uint8 codes that span the input's range and 0, with their scale and zero point."""

    def expand(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        require_dtype(x.type, FLOAT32)
        return quantize_to_range(x, *apply(MinMax(), x))


def quantize_to_range(x: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero_point = to_codes(-low / scale, None, UINT8)
    return to_codes(x / scale, zero_point, UINT8), scale, zero_point
