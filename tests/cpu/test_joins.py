"""Steps that write their result where its reader needs it."""

import numpy as np
import pytest

from tests.cpu.native import check
from tests.cpu.sketch import quarters, text_model

_CONVS = "a = Conv(x, w); b = Conv<pads=[1, 1, 1, 1], group=5>(a, d);"
_WEIGHTS = {"w": quarters(5, 6, 1, 1), "d": quarters(5, 1, 3, 3), "e": quarters(10, 1, 1, 1)}
_FEEDS = [{"x": quarters(2, 6, 4, 7)}, {"x": quarters(3, 6, 9, 2)}]


def _kernels(body, outputs="y", **constants):
    proto = text_model("float[n, 6, h, v] x", _CONVS + body, outputs, **_WEIGHTS, **constants)
    return check(proto, *_FEEDS, rtol=0, atol=0)[1]


@pytest.mark.parametrize(
    ("body", "formulas"),
    [
        ("j = Concat<axis=1>(a, b)", 0),
        ("c = Add(a, b); j = Concat<axis=-3>(c, a, b)", 1),
        (
            "i = Concat<axis=1>(a, b); c = Conv<group=10>(i, e); j = Concat<axis=1>(c, i)",
            0,
        ),
        ("j = Concat<axis=1>(a, b, a)", 1),
        ("i = Concat<axis=1>(a, b); k = Concat<axis=1>(b, a); j = Concat<axis=1>(k, i)", 2),
        ("c = Slice(a, last, far, last, last); j = Concat<axis=1>(c, b, a)", 1),
        ("j = Concat<axis=2>(a, b)", 2),
    ],
)
def test_parts_of_channels_are_not_copied(body, formulas):
    constants = {"last": [-1], "far": [-(2**62)]} if "far" in body else {}
    kernels = _kernels(body + "; y = MaxPool<kernel_shape=[1, 1]>(j)", **constants)
    assert kernels.count("formula") == formulas


@pytest.mark.parametrize("outputs", ["j", "a y", "b j y"])
def test_a_part_or_the_whole_may_be_an_output(outputs):
    _kernels("j = Concat<axis=1>(a, b); y = Neg(j)", outputs)


def test_a_part_keeps_its_values_for_other_readers():
    _kernels("j = Concat<axis=1>(a, b); n = Neg(j); k = Concat<axis=1>(n, b); y = Relu(k)")


def test_a_transposed_convolution_of_the_same_shape_as_its_product():
    body = """c = ConvTranspose<pads=[1, 1, 1, 1]>(b, t); s = Add(c, a);
        j = Concat<axis=1>(s, a); y = Neg(j)"""
    _kernels(body, t=4 * quarters(5, 5, 3, 3))


def test_parts_whose_sizes_only_a_condition_makes_equal():
    body = """p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a); u = Resize(p, , scales);
        c = Conv(u, square); j = Concat<axis=1>(c, b, u); y = MaxPool<kernel_shape=[1, 1]>(j)"""
    constants = {"scales": np.float32([1, 1, 2, 2]), "square": quarters(5, 5, 1, 1), **_WEIGHTS}
    proto = text_model("float[n, 6, h, v] x", _CONVS + body, **constants)
    _, kernels = check(proto, {"x": quarters(2, 6, 4, 6)}, {"x": quarters(3, 6, 8, 2)})
    assert kernels.count("formula") == 1


def test_a_nearest_resize_is_not_stored_before_its_sum():
    body = """c = Resize(a, , scales); u = Resize(b, , scales); s = Add(c, u); r = Relu(s);
        j = Concat<axis=1>(r, u); y = MaxPool<kernel_shape=[2, 2]>(j)"""
    assert _kernels(body, scales=np.float32([1, 1, 2, 3])).count("formula") == 2


@pytest.mark.parametrize("kernel", [(2, 2), (1, 3)])
def test_a_transposed_convolution_without_overlap_is_one_step(kernel):
    body = f"""c = ConvTranspose<strides={list(kernel)}>(a, t, bias); u = Resize(b, , scales);
        m = ReduceMax(u, channel); s = Mul(c, m); j = Concat<axis=1>(u, s);
        y = MaxPool<kernel_shape=[1, 1]>(j)"""
    constants = {"t": quarters(5, 19, *kernel), "bias": quarters(19), "channel": [1]}
    assert _kernels(body, scales=np.float32([1, 1, *kernel]), **constants).count("formula") == 1
