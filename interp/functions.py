"""Functions of tensors, for writing custom operators, graphs and losses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from interp.ops.attributes import operator_from_python
from interp.ops.registry import find_operator
from interp.ops.semantics import with_label
from interp.ops.tensor import Operand, Tensor, apply, as_tensor, concat, full, matched, where
from interp.support.errors import Error, UnsupportedError

__all__ = [
    "as_tensor",
    "concat",
    "cos",
    "cross_entropy",
    "erf",
    "exp",
    "full",
    "log",
    "log_softmax",
    "maximum",
    "minimum",
    "op",
    "relu",
    "sigmoid",
    "sin",
    "softmax",
    "sqrt",
    "stack",
    "tanh",
    "where",
]


def op(name: str, /, *inputs: Operand | None, outputs: int = 1, **attributes: object) -> Any:
    """Apply any operator, by ONNX's name and in its newest meaning. Several outputs are a list."""
    cls = None if name.startswith("interp::") else find_operator(name)
    if cls is None:
        raise UnsupportedError(f"there is no operator {name}: `interp ops` lists them")
    if "outputs" in cls.attribute_names:
        attributes["outputs"] = outputs
    try:
        results = apply(operator_from_python(cls, attributes), *inputs, outputs=outputs)
    except Error as error:
        raise with_label(name, error) from error
    if not 0 < outputs == len(results):
        raise UnsupportedError(f"{name} cannot give {outputs} outputs")
    return results if outputs > 1 else results[0]


def _elementwise(name: str) -> Callable[[Operand], Tensor]:
    return lambda x: op(name, x)


exp, log, sqrt, sin, cos, erf = map(_elementwise, ("Exp", "Log", "Sqrt", "Sin", "Cos", "Erf"))
tanh, sigmoid, relu = map(_elementwise, ("Tanh", "Sigmoid", "Relu"))


def maximum(a: Operand, b: Operand) -> Tensor:
    return op("Max", *matched(a, b))


def minimum(a: Operand, b: Operand) -> Tensor:
    return op("Min", *matched(a, b))


def stack(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    return concat([part.unsqueeze(axis) for part in matched(*parts)], axis)


def softmax(x: Operand, axis: int = -1) -> Tensor:
    return op("Softmax", x, axis=axis)


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    return op("LogSoftmax", x, axis=axis)


def cross_entropy(logits: Operand, labels: Operand) -> Tensor:
    """Return the mean loss of scores `[batch, classes, ...]` for integer labels `[batch, ...]`."""
    return op("SoftmaxCrossEntropyLoss", logits, labels)
