"""The 22 classic samples of custom operators, as a plugin.

    interp run model.onnx --plugin examples/classic_operators.py

Each is written once, and runs for every dtype and on every device. The backward functions show the
form: without them, the same gradients would be derived from the bodies.
"""

import interp
from interp import Tensor, custom_op


def constant(like: Tensor, value: float) -> Tensor:
    return interp.full(like.shape, value, like.dtype)


@custom_op("classic::Add")
def add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


@add.backward
def _(x: Tensor, y: Tensor, out: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, grad


@custom_op("classic::AddScalar")
def add_scalar(x: Tensor, *, value: float = 1.0) -> Tensor:
    return x + value


@add_scalar.backward
def _(x: Tensor, out: Tensor, grad: Tensor) -> Tensor:
    return grad


@custom_op("classic::ScalarAdd")
def scalar_add(x: Tensor, *, value: float = 1.0) -> Tensor:
    return value + x


@scalar_add.backward
def _(x: Tensor, out: Tensor, grad: Tensor) -> Tensor:
    return grad


@custom_op("classic::Subtract")
def subtract(x: Tensor, y: Tensor) -> Tensor:
    return x - y


@subtract.backward
def _(x: Tensor, y: Tensor, out: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, -grad


@custom_op("classic::SubtractScalar")
def subtract_scalar(x: Tensor, *, value: float = 1.0) -> Tensor:
    return x - value


@subtract_scalar.backward
def _(x: Tensor, out: Tensor, grad: Tensor) -> Tensor:
    return grad


@custom_op("classic::ScalarSubtract")
def scalar_subtract(x: Tensor, *, value: float = 1.0) -> Tensor:
    return value - x


@scalar_subtract.backward
def _(x: Tensor, out: Tensor, grad: Tensor) -> Tensor:
    return -grad


@custom_op("classic::Multiply")
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return x * y


@multiply.backward
def _(x: Tensor, y: Tensor, out: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad * y, grad * x


@custom_op("classic::MultiplyScalar")
def multiply_scalar(x: Tensor, *, value: float = 1.0) -> Tensor:
    return x * value


@multiply_scalar.backward
def _(x: Tensor, out: Tensor, grad: Tensor, *, value: float) -> Tensor:
    return grad * value


@custom_op("classic::ScalarMultiply")
def scalar_multiply(x: Tensor, *, value: float = 1.0) -> Tensor:
    return value * x


@scalar_multiply.backward
def _(x: Tensor, out: Tensor, grad: Tensor, *, value: float) -> Tensor:
    return value * grad


@custom_op("classic::Divide")
def divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y


@divide.backward
def _(x: Tensor, y: Tensor, out: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad / y, -grad * out / y


@custom_op("classic::DivideScalar")
def divide_scalar(x: Tensor, *, value: float = 1.0) -> Tensor:
    return x / value


@divide_scalar.backward
def _(x: Tensor, out: Tensor, grad: Tensor, *, value: float) -> Tensor:
    return grad / value


@custom_op("classic::ScalarDivide")
def scalar_divide(x: Tensor, *, value: float = 1.0) -> Tensor:
    return value / x


@scalar_divide.backward
def _(x: Tensor, out: Tensor, grad: Tensor, *, value: float) -> Tensor:
    return -grad * constant(x, value) / (x * x)


@custom_op("classic::And")
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return x & y


@custom_op("classic::Or")
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    return x | y


@custom_op("classic::Xor")
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    return x ^ y


@custom_op("classic::Not")
def logical_not(x: Tensor) -> Tensor:
    return ~x


@custom_op("classic::Less")
def less(x: Tensor, y: Tensor) -> Tensor:
    return x < y


@custom_op("classic::LessEqual")
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    return x <= y


@custom_op("classic::Equal")
def equal(x: Tensor, y: Tensor) -> Tensor:
    return x == y


@custom_op("classic::NotEqual")
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return x != y


@custom_op("classic::Greater")
def greater(x: Tensor, y: Tensor) -> Tensor:
    return x > y


@custom_op("classic::GreaterEqual")
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    return x >= y
