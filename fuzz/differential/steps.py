"""What follows an anchor: steps that fuse or fold, and endings that expose rounding."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fuzz.differential.cases import element_type
from fuzz.differential.sketch import BFLOAT16, FLOAT16, Sketch
from interp.ir.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, Array

_Step: TypeAlias = Callable[[Sketch, str], str]
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")


def axes(*numbers: int) -> Array:
    return np.array(numbers, INT64)


def _by_channel(s: Sketch, x: str) -> Array:
    """Return a parameter that runs along the second or the last axis."""
    shape = s.shape(x)
    is_image = len(shape) > 2 and not s.one_in(4)
    return s.parameter([shape[1], *[1] * (len(shape) - 2)] if is_image else shape[-1:])


def scaled(s: Sketch, x: str) -> str:
    return s.node(
        s.choice(("Mul", "Div", "Div")), x, _by_channel(s, x) if s.one_in(3) else s.number()
    )


def _shifted(s: Sketch, x: str) -> str:
    return s.node(s.choice(("Add", "Sub")), x, s.number() if s.one_in(3) else _by_channel(s, x))


def _combined(s: Sketch, x: str) -> str:
    """Combine it with a skip input, with itself, or with an earlier value that is so read twice."""
    earlier = [k for k, y in s.values.items() if (y.shape, y.dtype) == (s.shape(x), s.dtype)]
    other = s.input(s.shape(x)) if s.one_in(2) else s.choice(earlier)
    return s.node(s.choice(("Add", "Add", "Add", "Sub", "Mul", "Mul", "Div", "Max")), x, other)


def _activated(s: Sketch, x: str) -> str:
    exact = ("Relu", "Relu", "LeakyRelu", "Abs", "Neg", "HardSigmoid", "Clip", "Pow")
    op = s.choice((*exact, "Sigmoid", "Tanh", "Exp", "Erf", "Gelu"))
    return s.node(op, x, *{"Clip": (0, 6), "Pow": (s.choice((2, 2, 3)),)}.get(op, ()))


def _batch_normalized(s: Sketch, x: str) -> str:
    if len(s.shape(x)) < 2:
        return scaled(s, x)
    scale, bias, mean, variance = (s.parameter(s.shape(x)[1:2]) for _ in range(4))
    return s.node("BatchNormalization", x, scale, bias, mean, abs(variance))


def _moved(s: Sketch, x: str) -> str:
    rank = len(s.shape(x))
    match s.randrange(5):
        case 0:
            return s.node("Transpose", x, perm=s.sample(range(rank), rank))
        case 1:
            return s.node("Reshape", x, axes(0, -1))
        case 2:
            return s.node("Concat", x, s.choice((x, s.input(s.shape(x)))), axis=min(1, rank - 1))
        case 3:
            return s.node("Gather", x, axes(s.choice((0, -1))), axis=s.randrange(rank))
    return s.node("Slice", x, axes(0), axes(2**31), axes(s.randrange(rank)), axes(2))


def _recast(s: Sketch, x: str) -> str:
    other = s.choice([dtype for dtype in (FLOAT32, FLOAT16, BFLOAT16) if dtype != s.dtype])
    return s.node("Cast", s.node("Cast", x, to=element_type(other)), to=element_type(s.dtype))


def _projected(s: Sketch, x: str) -> str:
    depth = s.shape(x)[-1]
    return s.node("MatMul", x, s.weights([depth, s.size(9)], depth))


def _normalized(s: Sketch, x: str) -> str:
    op, size = s.choice(("LayerNormalization", "RMSNormalization", "Softmax")), s.shape(x)[-1:]
    if op == "Softmax":
        return s.node(op, x, axis=s.randrange(len(s.shape(x))))
    scale = np.ones(size) if s.one_in(2) else s.parameter(size)
    return s.node(op, x, scale, epsilon=s.choice((1e-5, 0.0)))


def _spelled_gelu(s: Sketch, x: str) -> str:
    with s.fusible(s.dtype.itemsize > 2):
        gate = s.node("Add", s.node("Erf", s.node("Div", x, math.sqrt(2))), 1)
        return s.node("Mul", s.node("Mul", x, gate), 0.5)


def _spelled_norm(s: Sketch, x: str) -> str:
    with s.fusible(s.dtype.itemsize > 2):
        x = s.node("Sub", x, s.node("ReduceMean", x, axes(-1))) if s.one_in(2) else x
        square = s.node("ReduceMean", s.node("Mul", x, x), axes(-1))
        square = s.node("Add", square, 1e-5) if s.one_in(2) else square
        return s.node("Div", x, s.node("Sqrt", square))


def _spelled_softmax(s: Sketch, x: str) -> str:
    with s.fusible(s.dtype.itemsize > 2):
        weights = s.node("Exp", s.node("Sub", x, s.node("ReduceMax", x, axes(-1))))
        return s.node("Div", weights, s.node("ReduceSum", weights, axes(-1)))


_STEPS: dict[_Step, int] = {
    scaled: 10,
    _shifted: 6,
    _combined: 9,
    _activated: 7,
    _batch_normalized: 2,
    _moved: 3,
    _recast: 1,
    _projected: 1,
    _normalized: 2,
    _spelled_gelu: 1,
    _spelled_norm: 1,
    _spelled_softmax: 1,
}


def continued(s: Sketch, x: str) -> str:
    """Add a step whose result has the dtype of `x`."""
    step: _Step = s.weighted(_STEPS)
    return step(s, x)


def _compared(s: Sketch, x: str) -> str:
    return s.node(s.choice(_COMPARISONS), x, s.choice((0, 0, 1, 0.1, s.element(x), s.element(x))))


def _rounded(s: Sketch, x: str) -> str:
    return s.node(s.choice(("Floor", "Floor", "Ceil", "Round", "Sign", "Sqrt", "Sqrt", "Log")), x)


def _tested(s: Sketch, x: str) -> str:
    return s.node(s.choice(("IsInf", "IsInf", "IsNaN")), x)


def _chosen(s: Sketch, x: str) -> str:
    return s.node("Where", s.choice((_compared, _tested))(s, x), 0, x)


def _cast(s: Sketch, x: str) -> str:
    to = s.choice((INT32, INT64, UINT8, BOOL, FLOAT32, FLOAT16, BFLOAT16))
    return s.node("Cast", x, to=element_type(to))


def _quantized(s: Sketch, x: str) -> str:
    x = s.node("Cast", x, to=element_type(FLOAT32)) if s.dtype.itemsize == 8 else x
    scale = np.array(s.choice((0.05, 0.5, 2, 1 / 255)), s.values[x].dtype)
    return s.node("QuantizeLinear", x, scale, s.choice((np.array(128, UINT8), np.array(0, INT8))))


def _ranked(s: Sketch, x: str) -> str:
    if s.one_in(2):
        return s.node(s.choice(("ArgMax", "ArgMin")), x, axis=s.randrange(len(s.shape(x))))
    return s.choice(s.node_with_results(2, "TopK", x, axes(min(3, s.shape(x)[-1]))))


def _sampled(s: Sketch, x: str) -> str:
    """Keep the top of each line, as sampling from a language model does."""
    top = s.node_with_results(2, "TopK", x, axes(1))[0]
    top = s.node("ReduceMax", x, axes(-1)) if s.one_in(2) else top
    kept = s.node("Where", s.node("Less", x, top), -math.inf, x)
    return s.node("Softmax", kept) if s.one_in(2) else kept


ENDINGS: dict[_Step, int] = {
    _compared: 6,
    _rounded: 5,
    _tested: 1,
    _chosen: 3,
    _cast: 3,
    _quantized: 2,
    _ranked: 1,
    _sampled: 2,
    lambda s, x: x: 6,
}
