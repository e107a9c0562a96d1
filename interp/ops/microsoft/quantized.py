"""Operators on 8-bit tensors: the QLinear family, and scaled integer GEMMs."""

from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, INT32
from interp.ops.elementwise.activations import LeakyRelu, Sigmoid
from interp.ops.microsoft.base import Contrib, require_one_dtype, with_bias
from interp.ops.nn.legacy import OverTrailingAxes
from interp.ops.nn.softmax import Softmax
from interp.ops.quantization import linear
from interp.ops.quantization.integer_gemm import (
    MatMulInteger,
    gemm_scale,
    requantize,
    require_bytes,
)
from interp.ops.quantization.linear import DynamicQuantizeLinear, centered, scalar, to_codes
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_dtype, require_rank
from interp.ops.spatial.pool import AveragePool, Pool
from interp.ops.tensor import Tensor, apply, concat, where
from interp.support.errors import ModelError


@operator
class QuantizeLinear(Contrib):
    axis: int = 1

    def expand(self, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
        return linear.QuantizeLinear(axis=self.axis, precision=FLOAT32)(x, scale, zero)


@operator
class DequantizeLinear(Contrib):
    axis: int = 1

    def expand(self, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
        return linear.DequantizeLinear(axis=self.axis)(x, scale, zero)


def _scale(scale: Tensor) -> Tensor:
    require_dtype(scale.type, FLOAT32, "a scale")
    return scalar(scale, "a scale")


def _zero(zero: Tensor | None, like: Tensor) -> Tensor:
    require_bytes(like, "a quantised tensor")
    require_one_dtype(like, zero)
    return like.like(0) if zero is None else scalar(zero, "a zero point")


def _centered(x: Tensor, zero: Tensor | None) -> Tensor:
    return centered(x, _zero(zero, x))


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return _centered(x, zero) * _scale(scale)


def _quantize(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return to_codes(y / _scale(scale), _zero(zero, like), like.dtype)


def _shift_and_round(scaled: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """Quantise with the zero point added before rounding, which decides ties differently."""
    return to_codes(scaled + _zero(zero, like).astype(FLOAT32), None, like.dtype)


class QLinearBinary(Contrib):
    def combine(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, y: Tensor) -> Tensor:
        """Return the result in units of the scale `y`, from operands in units of their own."""
        raise NotImplementedError

    def expand(
        self,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        require_one_dtype(a, b)
        left = _centered(a, a_zero), _scale(a_scale)
        right = _centered(b, b_zero), _scale(b_scale)
        return _shift_and_round(self.combine(*left, *right, _scale(y_scale)), y_zero, a)


@operator
class QLinearAdd(QLinearBinary):
    def combine(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, y: Tensor) -> Tensor:
        return a * (a_scale / y) + b * (b_scale / y)


@operator
class QLinearMul(QLinearBinary):
    def combine(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, y: Tensor) -> Tensor:
        return a * b * (a_scale * b_scale / y)


class QLinearUnary(Contrib):
    def function(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def quantize(self, y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
        return _quantize(y, scale, zero, like)

    def expand(
        self,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        return self.quantize(self.function(_dequantize(x, x_scale, x_zero)), y_scale, y_zero, x)


@operator
class QLinearSigmoid(QLinearUnary):
    def function(self, x: Tensor) -> Tensor:
        return Sigmoid()(x)


@operator
class QLinearLeakyRelu(QLinearUnary):
    alpha: float = 0.01

    def function(self, x: Tensor) -> Tensor:
        return LeakyRelu(alpha=self.alpha)(x)


@operator
class QLinearSoftmax(QLinearUnary):
    """A quantised Softmax of `opset`. Before 13, that spans all axes from `axis` on."""

    axis: int = -1
    opset: int

    def function(self, x: Tensor) -> Tensor:
        if self.opset >= 13:
            return Softmax(axis=self.axis)(x)
        return OverTrailingAxes(function="Softmax", axis=self.axis).expand(x)


@operator
class QLinearAveragePool(QLinearUnary, Pool):
    channels_last: bool = False
    count_include_pad: bool = False

    def function(self, x: Tensor) -> Tensor:
        require_rank(x.type, 3, "the input", or_more=True)
        pool = AveragePool(**{name: getattr(self, name) for name in AveragePool.attribute_names})
        if not self.channels_last:
            return pool(x)
        y = pool(x.transpose(0, x.rank - 1, *range(1, x.rank - 1)))
        return y.transpose(0, *range(2, x.rank), 1)

    def quantize(self, y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
        return _shift_and_round(y / _scale(scale), zero, like)


@operator
class QLinearGlobalAveragePool(Contrib):
    channels_last: bool = False

    def expand(
        self, x: Tensor, x_scale: Tensor, x_zero: Tensor, y_scale: Tensor, y_zero: Tensor
    ) -> Tensor:
        require_rank(x.type, 3, "the input", or_more=True)
        axes = range(1, x.rank - 1) if self.channels_last else range(2, x.rank)
        factor = _scale(x_scale) / (_scale(y_scale) * product(x.shape[axis] for axis in axes))
        sums = _centered(x, x_zero).sum(axes, keepdims=True)
        return to_codes(sums * factor, _zero(y_zero, x), x.dtype)


@operator
class QLinearConcat(Contrib):
    axis: int

    def expand(self, y_scale: Tensor, y_zero: Tensor, *inputs: Tensor) -> Tensor:
        if not inputs or len(inputs) % 3:
            raise ModelError("needs a tensor, a scale and a zero point for each part")
        parts = [_dequantize(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
        return concat([_quantize(part, y_scale, y_zero, y_zero) for part in parts], self.axis)


@operator
class QLinearWhere(Contrib):
    def expand(
        self,
        condition: Tensor,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor,
        y_scale: Tensor,
        y_zero: Tensor,
    ) -> Tensor:
        y = where(condition, _dequantize(a, a_scale, a_zero), _dequantize(b, b_scale, b_zero))
        return _quantize(y, y_scale, y_zero, a)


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
        require_one_dtype(a_scale, b_scale, bias)
        accumulator = MatMulInteger()(a, b, a_zero, b_zero)
        scale = gemm_scale(a, a_scale, b, b_scale)
        return with_bias(accumulator.astype(scale.dtype) * scale, bias).astype(a_scale.dtype)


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
    """A quantised Gemm. C is added to the accumulator. Without `y_scale`, the result is float32."""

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
        accumulator = MatMulInteger()(a, b, a_zero, b_zero)
        if c is not None:
            require_dtype(c.type, INT32, "C")
            require_broadcasts_to(c.type, accumulator.shape, "C")
            accumulator = accumulator + c
        scale = gemm_scale(a, a_scale * self.alpha, b, b_scale)
        if y_scale is None and y_zero is None:
            return accumulator.astype(scale.dtype) * scale
        if y_scale is None or y_zero is None:
            raise ModelError("needs both y_scale and y_zero_point, or neither")
        return requantize(accumulator, scale, y_scale, y_zero)
