"""Every anchor stores its epilogue's result in that result's dtype."""

import numpy as np
import pytest
from onnx import TensorProto

import interp
from tests.cpu.native import Native
from tests.cpu.sketch import Sketch, quarters
from tests.helpers import f32, i64


def _convolution(op, x, w, **attributes):
    def anchor(s, dtype):
        weights = quarters(*w, dtype=dtype)
        return s.node(op, s.input(quarters(*x, dtype=dtype), True), weights, **attributes)

    return anchor


def _on_image(op, *operands, **attributes):
    def anchor(s, dtype):
        image = s.input(quarters(1, 9, 4, 6, dtype=dtype), True)
        return s.node(op, image, *operands, **attributes)

    return anchor


def _dequantized(s, dtype):
    codes = quarters(32, 9, dtype=np.int8)
    weights = s.node("DequantizeLinear", codes, np.asarray(0.25, dtype))
    return s.node("MatMul", s.input(quarters(5, 32, dtype=dtype), True), weights)


def _winograd(s, dtype):
    """Its weights are not exact in sums, so the image has one pixel for each window."""
    x, w = np.zeros((1, 32, 30, 30), dtype), np.random.default_rng(0).normal(size=(32, 32, 3, 3))
    x[0, 5, ::3, ::3] = 1
    return s.node("Conv", s.input(x, True), w.astype(dtype))


def _integers(s, dtype):
    x, w = s.input(quarters(5, 12, dtype=np.int8), True), quarters(12, 9, dtype=np.int8)
    return s.node("CastLike", s.node("MatMulInteger", x, w), np.zeros(1, dtype))


ANCHORS = {
    "overlapping phases": _convolution(
        "ConvTranspose", (1, 8, 4, 4), (8, 8, 4, 4), strides=[2, 2], pads=[1] * 4
    ),
    "unequal phases": _convolution("ConvTranspose", (1, 4, 5), (4, 3, 3), strides=[2]),
    "empty phases": _convolution("ConvTranspose", (1, 4, 5), (4, 3, 2), strides=[3]),
    "one tap each": _convolution("ConvTranspose", (1, 4, 3, 3), (4, 16, 2, 2), strides=[2, 2]),
    "direct": _convolution("Conv", (1, 3, 6, 6), (5, 3, 3, 3)),
    "depthwise": _convolution("Conv", (1, 9, 6, 6), (9, 1, 3, 3), group=9),
    "winograd": _winograd,
    "narrow": _convolution("Conv", (1, 40, 5, 5), (2, 40, 3, 3)),
    "matmul": _convolution("MatMul", (7, 9), (9, 5)),
    "one row": _convolution("MatMul", (1, 9), (9, 5)),
    "dequantized": _dequantized,
    "integers": _integers,
    "max pool": _on_image("MaxPool", kernel_shape=[2, 2]),
    "average pool": _on_image("AveragePool", kernel_shape=[2, 2]),
    "repeats": _on_image("Resize", None, f32([1, 1, 2, 2])),
    "picks": _on_image("Resize", None, None, i64([1, 9, 7, 5])),
}
ENDINGS = {
    "as it is": lambda s, y, dtype: y,
    "bool": lambda s, y, dtype: s.node("Greater", y, np.asarray(0.1, dtype)),
    "bytes": lambda s, y, dtype: s.node("QuantizeLinear", y, np.asarray(0.5, dtype)),
    "float64": lambda s, y, dtype: s.node("Cast", y, to=TensorProto.DOUBLE),
    "int64": lambda s, y, dtype: s.node("Cast", y, to=TensorProto.INT64),
}
_CASES = [
    *((np.float32, ending) for ending in ("bool", "bytes", "int64", "float64")),
    (np.float16, "as it is"),
    (np.float16, "bool"),
]


@pytest.mark.parametrize(("dtype", "ending"), _CASES)
@pytest.mark.parametrize("anchor", ANCHORS)
def test_a_skip_input_and_a_change_of_dtype(anchor, dtype, ending):
    s = Sketch(0)
    y = ANCHORS[anchor](s, dtype)
    shape = interp.load(s.model(y)).infer_shapes(s.feeds)[y].shape
    y = s.node("Add", y, s.input(quarters(*shape, seed=1, dtype=dtype), True))
    model = interp.load(s.model(ENDINGS[ending](s, y, dtype)), optimize=False)
    [expected] = model.run(s.feeds).values()
    native = Native(model)
    np.testing.assert_array_equal(native(s.feeds)[0], expected, strict=True)
    assert ("winograd" in native.kernels) == (anchor == "winograd")
