"""GEMMs and convolutions of quantised tensors."""

import math

import numpy as np

from interp.ir.dims import Dim, at_least, product
from interp.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, dtype_name, is_float
from interp.ops.linalg.matmul import MatMul
from interp.ops.operator import Operator
from interp.ops.quantization.linear import centered, scalar, to_codes
from interp.ops.registry import operator
from interp.ops.rules import (
    require_broadcasts_to,
    require_dtype,
    require_float,
    require_rank,
    require_shape,
)
from interp.ops.spatial.conv import Conv
from interp.ops.spatial.window import Windowed
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError

_CODE_SPAN = 255
_EXACT_IN_FLOAT32 = 1 << 24


def require_bytes(x: Tensor, name: str) -> None:
    if x.dtype not in (INT8, UINT8):
        raise ShapeError(f"{name} must be int8 or uint8, but is {dtype_name(x.dtype)}")


def _per_row(parameter: Tensor, a: Tensor, name: str) -> Tensor:
    """Shape a parameter of `a` to broadcast against it and the result."""
    if parameter.type.size == 1:
        return parameter.reshape()
    require_rank(a.type, 2, f"a factor with more than one {name}", or_more=True)
    parameter = parameter.unsqueeze(1) if parameter.rank == 1 else parameter
    require_broadcasts_to(parameter.type, (*a.shape[:-1], 1), f"the {name} of A")
    return parameter


def _per_column(parameter: Tensor, b: Tensor, name: str) -> Tensor:
    if parameter.type.size == 1:
        return parameter.reshape()
    require_rank(b.type, 2, f"a factor with more than one {name}", or_more=True)
    require_broadcasts_to(parameter.type, (*b.shape[:-2], 1, b.shape[-1]), f"the {name} of B")
    return parameter


def gemm_scale(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    """Return the scale of the integer `a @ b`, in float32 or wider."""
    require_float(a_scale.type, "the scale of A")
    require_float(b_scale.type, "the scale of B")
    rows, columns = _per_row(a_scale, a, "scale"), _per_column(b_scale, b, "scale")
    if b.rank == 1 and rows.rank:
        rows = rows.squeeze(-1)
    if a.rank == 1 and columns.rank > 1:
        columns = columns.squeeze(-2)
    rows = rows.widened()
    return rows * columns.astype(rows.dtype)


def requantize(accumulator: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """Quantise `accumulator * scale`. The scales are combined first, as in integer hardware."""
    factor = scale / scalar(y_scale, "the result's scale").astype(scale.dtype)
    y_zero = scalar(y_zero, "the result's zero point")
    return to_codes(accumulator.astype(scale.dtype) * factor, y_zero, y_zero.dtype)


def _per_filter(parameter: Tensor, w: Tensor, name: str, trailing: int) -> Tensor:
    if parameter.type.size == 1:
        return parameter.reshape()
    return parameter.reshape(*require_shape(parameter.type, w.shape[:1], name), *[1] * trailing)


class IntegerGemm(Operator):
    """A MatMul or a Conv of bytes less their zero points, which broadcast against them.

    It wraps around in int32. A device without a kernel for it multiplies floats, of a type that
    holds every partial sum exactly.
    """

    domain = "interp"
    product: MatMul | Conv

    def summed(self, rank: int) -> tuple[int, ...]:
        """Return the axes of `w` that are summed over."""
        return tuple(range(1, rank)) if isinstance(self.product, Conv) else (max(rank - 2, 0),)

    def expand(self, x: Tensor, w: Tensor, x_zero: Tensor, w_zero: Tensor) -> Tensor:
        x, w = centered(x, x_zero), centered(w, w_zero)
        if at_least(_EXACT_IN_FLOAT32, _CODE_SPAN * _accumulator_bound(w, self.summed(w.rank))):
            return self.product(x, w).astype(INT32)
        return self.product(x.astype(FLOAT64), w.astype(FLOAT64)).astype(INT64).astype(INT32)


def _accumulator_bound(w: Tensor, summed: tuple[int, ...]) -> Dim:
    """Return a bound on any partial sum, for inputs from an interval of width 1 around 0.

    A sum is largest when they are at one end for the positive weights and at the other for the
    negative ones, so it is at most the greater of those two sets' totals.
    """
    if w.constant is None:
        return _CODE_SPAN * product(w.shape[axis] for axis in summed)
    both = np.abs(w.constant).sum(summed, FLOAT64)
    difference = np.abs(w.constant.sum(summed, FLOAT64))
    return math.ceil((both + difference).max(initial=0) / 2)


def _zero_points(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> tuple[Tensor, Tensor]:
    require_rank(b.type, 1, "B", or_more=True)
    return (
        a.like(0) if a_zero is None else _per_row(a_zero, a, "zero point"),
        b.like(0) if b_zero is None else _per_column(b_zero, b, "zero point"),
    )


@operator
class MatMulInteger(Operator):
    def expand(
        self, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
    ) -> Tensor:
        require_bytes(a, "A")
        require_bytes(b, "B")
        return IntegerGemm(product=MatMul())(a, b, *_zero_points(a, b, a_zero, b_zero))


@operator
class QLinearMatMul(Operator):
    def expand(
        self,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor,
        y_scale: Tensor,
        y_zero: Tensor,
    ) -> Tensor:
        if is_float(a.dtype) or is_float(b.dtype):
            accumulator = MatMul()(*map(centered, (a, b), _zero_points(a, b, a_zero, b_zero)))
        else:
            accumulator = MatMulInteger()(a, b, a_zero, b_zero)
        return requantize(accumulator, gemm_scale(a, a_scale, b, b_scale), y_scale, y_zero)


@operator
class ConvInteger(Windowed):
    """An integer convolution, which pads with the zero point."""

    group: int = 1

    def expand(
        self, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
    ) -> Tensor:
        require_bytes(x, "X")
        require_bytes(w, "W")
        require_rank(w.type, 3, "W", or_more=True)
        x_zero = x.like(0) if x_zero is None else self.image_zero(x, x_zero)
        w_zero = w.like(0) if w_zero is None else w_zero
        w_zero = _per_filter(w_zero, w, "the zero point of W", w.rank - 1)
        return IntegerGemm(product=Conv(**self.set_attributes()))(x, w, x_zero, w_zero)

    def image_zero(self, x: Tensor, zero_point: Tensor) -> Tensor:
        return scalar(zero_point, "the zero point of X")


@operator
class QLinearConv(Windowed):
    group: int = 1

    def expand(
        self,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor,
        w: Tensor,
        w_scale: Tensor,
        w_zero: Tensor,
        y_scale: Tensor,
        y_zero: Tensor,
        bias: Tensor | None = None,
    ) -> Tensor:
        accumulator = ConvInteger(**self.set_attributes())(x, w, x_zero, w_zero)
        if bias is not None:
            require_dtype(bias.type, INT32, "the bias")
            accumulator = accumulator + _per_filter(bias, w, "the bias", w.rank - 2)
        require_dtype(x_scale.type, FLOAT32, "the scale of X")
        w_scale = _per_filter(w_scale, w, "the scale of W", w.rank - 2)
        return requantize(accumulator, scalar(x_scale, "the scale of X") * w_scale, y_scale, y_zero)
