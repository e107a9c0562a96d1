"""A GEMM or a convolution, fused with the DequantizeLinear nodes before it."""

from interp.ir.types import TensorType
from interp.ops.linalg.matmul import Gemm, MatMul
from interp.ops.operator import Operator
from interp.ops.quantization.linear import DequantizeLinear
from interp.ops.semantics import as_list
from interp.ops.spatial.conv import Conv, add_bias
from interp.ops.tensor import Tensor

_Operand = tuple[Tensor | None, ...]  # The codes, the scale and the zero point.


class DequantizedGemm(Operator):
    """`product(left(x, ...), right(w, ...), bias)`, so that a kernel can read the codes themselves.

    Each expansion splits off one part, and a backend takes the first form that it has a kernel for:
    a MatMul or a Conv of codes by codes, or else of floats by codes.
    """

    domain = "interp"
    product: MatMul | Gemm | Conv
    left: DequantizeLinear | None
    right: DequantizeLinear

    def infer(
        self,
        x: TensorType,
        x_scale: TensorType | None,
        x_zero: TensorType | None,
        w: TensorType,
        w_scale: TensorType,
        w_zero: TensorType | None = None,
        bias: TensorType | None = None,
    ) -> TensorType:
        (x,) = self.left.infer(x, x_scale, x_zero) if self.left else (x,)
        (w,) = self.right.infer(w, w_scale, w_zero)
        return as_list(self.product.infer(x, w, *filter(None, [bias])))[0]

    def expand(
        self,
        x: Tensor,
        x_scale: Tensor | None,
        x_zero: Tensor | None,
        w: Tensor,
        w_scale: Tensor,
        w_zero: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        left, right = (x, x_scale, x_zero), (w, w_scale, w_zero)
        if isinstance(self.product, Gemm) and not self.product.transA:
            return self._as_matmul(self.product, left, right, bias)
        if isinstance(self.product, Conv) and bias is not None:
            return add_bias(self(*left, *right), bias)
        if self.left:
            return self.replace(left=None)(self.left(*left), None, None, *right, bias)
        return self.product(x, self.right(*right), bias)

    def _as_matmul(self, gemm: Gemm, left: _Operand, right: _Operand, c: Tensor | None) -> Tensor:
        op = self.replace(product=MatMul())
        if gemm.transB:
            op = op.replace(right=self.right.replace(axis=(self.right.axis + 1) % 2))
            right = tuple(x.transpose() if x is not None and x.rank == 2 else x for x in right)
        y = op(*left, *right)
        y = y if gemm.alpha == 1 else y * y.like(gemm.alpha)
        if c is None or gemm.beta == 0:
            return y
        return y + (c if gemm.beta == 1 else c * c.like(gemm.beta))
