"""Integer matrix products with their scaling built in."""

from interp.ir.dtypes import INT32
from interp.ops.microsoft.base import Contrib, common_dtype, with_bias
from interp.ops.quantization.linear import DynamicQuantizeLinear
from interp.ops.quantization.products import MatMulInteger, product_scale, requantize
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_dtype, require_rank
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError


@operator
class MatMulIntegerToFloat(Contrib):
    def expand(
        self,
        a: Tensor,
        b: Tensor,
        a_scale: Tensor,
        b_scale: Tensor,
        a_zero: Tensor | None = None,
        b_zero: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        common_dtype(a_scale, b_scale, bias)
        sums = MatMulInteger()(a, b, a_zero, b_zero)
        scale = product_scale(a, a_scale, b, b_scale)
        return with_bias(sums.astype(scale.dtype) * scale, bias).astype(a_scale.dtype)


@operator
class DynamicQuantizeMatMul(Contrib):
    def expand(
        self,
        a: Tensor,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        codes, scale, zero = apply(DynamicQuantizeLinear(), a)
        return MatMulIntegerToFloat()(codes, b, scale, b_scale, zero, b_zero, bias)


@operator
class QGemm(Contrib):
    """C is added to the integer sums. Without a scale for it, the result is float32."""

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False

    def expand(
        self,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor,
        c: Tensor | None = None,
        y_scale: Tensor | None = None,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        require_rank(a.type, 2, "A")
        require_rank(b.type, 2, "B")
        a, b = a.transpose() if self.transA else a, b.transpose() if self.transB else b
        sums = MatMulInteger()(a, b, a_zero, b_zero)
        if c is not None:
            require_dtype(c.type, INT32, "C")
            require_broadcasts_to(c.type, sums.shape, "C")
            sums = sums + c
        scale = product_scale(a, a_scale * self.alpha, b, b_scale)
        if y_scale is None and y_zero is None:
            return sums.astype(scale.dtype) * scale
        if y_scale is None or y_zero is None:
            raise ModelError("needs both y_scale and y_zero_point, or neither")
        return requantize(sums, scale, y_scale, y_zero)
