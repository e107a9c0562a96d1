"""Float operators between a dequantisation and a quantisation, each with one scale."""

from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32
from interp.ops.elementwise.activations import LeakyRelu, Sigmoid
from interp.ops.microsoft.base import Contrib, common_dtype
from interp.ops.nn.softmax import Softmax
from interp.ops.quantization import linear
from interp.ops.quantization.linear import centered, scalar, to_codes
from interp.ops.quantization.products import require_bytes
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_dtype, require_rank
from interp.ops.spatial.pool import AveragePool, Pool
from interp.ops.tensor import Tensor, concat, where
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
    common_dtype(like, zero)
    return like.like(0) if zero is None else scalar(zero, "a zero point")


def _steps(x: Tensor, zero: Tensor | None) -> Tensor:
    return centered(x, _zero(zero, x))


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return _steps(x, zero) * _scale(scale)


def _quantized(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return to_codes(y / _scale(scale), _zero(zero, like), like.dtype)


def _shifted_codes(steps: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """Some operators add the zero point before they round, which decides ties differently."""
    return to_codes(steps + _zero(zero, like).astype(FLOAT32), None, like.dtype)


class QLinearBinary(Contrib):
    def combine(self, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, y: Tensor) -> Tensor:
        """The result in units of the scale `y`, from operands in units of their own scales."""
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
        common_dtype(a, b)
        left, right = (_steps(a, a_zero), _scale(a_scale)), (_steps(b, b_zero), _scale(b_scale))
        return _shifted_codes(self.combine(*left, *right, _scale(y_scale)), y_zero, a)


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
        return _quantized(y, scale, zero, like)

    def expand(
        self,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        return self.quantize(self.function(_real(x, x_scale, x_zero)), y_scale, y_zero, x)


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
    """`opset` is that of the Softmax it stands for. Before 13, that spans all axes from `axis`."""

    axis: int = -1
    opset: int

    def function(self, x: Tensor) -> Tensor:
        if self.opset >= 13:
            return Softmax(axis=self.axis)(x)
        axis = checked_axis(self.axis, x.rank)
        return Softmax()(x.reshape(*x.shape[:axis], product(x.shape[axis:]))).reshape(*x.shape)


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
        return _shifted_codes(y / _scale(scale), zero, like)


@operator
class QLinearGlobalAveragePool(Contrib):
    channels_last: bool = False

    def expand(
        self, x: Tensor, x_scale: Tensor, x_zero: Tensor, y_scale: Tensor, y_zero: Tensor
    ) -> Tensor:
        require_rank(x.type, 3, "the input", or_more=True)
        axes = range(1, x.rank - 1) if self.channels_last else range(2, x.rank)
        factor = _scale(x_scale) / (_scale(y_scale) * product(x.shape[axis] for axis in axes))
        sums = _steps(x, x_zero).sum(axes, keepdims=True)
        return to_codes(sums * factor, _zero(y_zero, x), x.dtype)


@operator
class QLinearConcat(Contrib):
    axis: int

    def expand(self, y_scale: Tensor, y_zero: Tensor, *inputs: Tensor) -> Tensor:
        if not inputs or len(inputs) % 3:
            raise ModelError("needs a tensor, a scale and a zero point for each part")
        parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
        return concat([_quantized(part, y_scale, y_zero, y_zero) for part in parts], self.axis)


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
        y = where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
        return _quantized(y, y_scale, y_zero, a)
