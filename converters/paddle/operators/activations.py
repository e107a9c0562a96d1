"""The activations of convolutional networks and transformers."""

from interp.ops.elementwise.activations import HardSigmoid, HardSwish, Relu, Sigmoid
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.nn.softmax import Softmax
from interp.ops.tensor import Tensor

from ..table import desc, pir


@desc("relu")
@pir("relu")
def relu(x: Tensor) -> Tensor:
    return Relu()(x)


@desc("relu6", ignore="threshold")  # Paddle's kernels ignore these three operators' attributes.
@pir("relu6")
def relu6(x: Tensor) -> Tensor:
    return Clip()(x, x.like(0), x.like(6))


@desc("hard_swish", ignore="threshold scale offset")
@pir("hardswish")
def hard_swish(x: Tensor) -> Tensor:
    return HardSwish()(x)


@desc("swish", "silu", ignore="beta")
@pir("swish", "silu")
def swish(x: Tensor) -> Tensor:
    return x * Sigmoid()(x)


@desc("sigmoid")
@pir("sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return Sigmoid()(x)


@desc("hard_sigmoid")
@pir("hardsigmoid")
def hard_sigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return HardSigmoid(alpha=slope, beta=offset)(x)


@desc("softmax", ignore="data_format")
@pir("softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return Softmax(axis=axis)(x) if x.rank else Softmax()(x.reshape(1)).reshape()
