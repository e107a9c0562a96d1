"""Dynamic quantisation with a scale for each row of a batch.

No model file names these operators. A batch job puts them in place of those that take one range
over a whole tensor, and for a single row they compute the same.
"""

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.microsoft.quantized import MatMulIntegerToFloat
from interp.ops.operator import Operator
from interp.ops.quantization.integer_gemm import ConvInteger
from interp.ops.quantization.linear import centered, quantize_to_range
from interp.ops.rules import require_dtype, require_shape
from interp.ops.tensor import Tensor, apply


class PerRowQuantize(Operator):
    """DynamicQuantizeLinear for rows along `axis`. Its scale and zero point broadcast against `x`.

    If that axis is merged with others, `batch` has the number of rows as its size on `batch_axis`.
    """

    domain = "interp"

    axis: int
    batch_axis: int = 0
    for_each_line: bool = False
    """Whether scale and zero point are repeated for each row of a GEMM, as its epilogue needs."""

    def expand(self, batch: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        require_dtype(x.type, FLOAT32)
        axis, size = self.axis, x.shape[self.axis]
        rows = x
        if batch is not None:
            count = batch.shape[self.batch_axis]
            rows = x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :])
        others = [each for each in range(rows.rank) if each != axis]
        shape: list[Dim] = [size if each == axis else 1 for each in range(x.rank)]

        def spread(extreme: Tensor) -> Tensor:
            if batch is not None:
                inner = [1] * (x.rank - axis - 1)
                extreme = extreme.broadcast_to(rows.shape[axis + 1], *inner).reshape(*shape)
            return extreme.broadcast_to(*x.shape[:-1], 1) if self.for_each_line else extreme

        low = Min()(rows.min(others, keepdims=True), 0.0)
        high = Max()(rows.max(others, keepdims=True), 0.0)
        return quantize_to_range(x, spread(low), spread(high))


class PerRowQuantizeMatMul(Operator):
    """DynamicQuantizeMatMul, on the codes of `quantize`."""

    domain = "interp"

    quantize: PerRowQuantize

    def expand(
        self, batch: Tensor | None, a: Tensor, b: Tensor, b_scale: Tensor, *rest: Tensor | None
    ) -> Tensor:
        codes, scale, zero = apply(self.quantize, batch, a)
        return MatMulIntegerToFloat()(codes, b, scale, b_scale, zero, *rest)


class PerRowDequantize(Operator):
    """DequantizeLinear with a scale and a zero point that broadcast against the codes."""

    domain = "interp"

    def expand(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
        return centered(x, zero_point) * scale


class PerRowConvInteger(ConvInteger):
    """ConvInteger with a zero point for each image."""

    domain = "interp"

    def image_zero(self, x: Tensor, zero_point: Tensor) -> Tensor:
        require_shape(zero_point.type, [x.shape[0], *[1] * (x.rank - 1)], "the zero point of X")
        return zero_point
