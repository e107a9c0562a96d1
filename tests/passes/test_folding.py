import numpy as np
import pytest

from tests.helpers import f32, i64, normal
from tests.passes.planning import operators, recognised

IMAGE = "float[n, 4, h, 6] x"
CONVOLUTIONS = {
    "Conv(x, w)": normal(6, 4, 3, 3),
    "Conv<group=2, pads=[1, 0, 1, 2]>(x, w, b)": normal(6, 2, 3, 3),
    "ConvTranspose<strides=[2, 2]>(x, w, b)": normal(4, 6, 2, 2),
    "ConvTranspose<group=2>(x, w)": normal(4, 3, 3, 3),
}
CHANNELS = {"b": normal(6), "s": normal(6, 1, 1), "t": normal(1, 6, 1, 1), "half": 0.5}
STATISTICS = {"g": normal(6, seed=1), "m": normal(6, seed=2), "v": 1 + abs(normal(6))}
BATCH_NORM = "y = BatchNormalization(c, g, b, m, v)"


@pytest.mark.parametrize("convolution", CONVOLUTIONS)
@pytest.mark.parametrize(
    "rest",
    [
        BATCH_NORM,
        "y = Mul(s, c)",
        "y = Add(t, c)",
        "d = Sub(c, t); e = Div(d, half); f = Mul(e, s); y = Add(f, half)",
    ],
)
def test_scales_and_shifts_fold_into_convolutions(convolution, rest):
    constants = CHANNELS | STATISTICS | {"w": CONVOLUTIONS[convolution]}
    graph = recognised(f"c = {convolution}; {rest}", IMAGE, **constants)
    assert operators(graph) == ("ConvTranspose" if "Transpose" in convolution else "Conv")


@pytest.mark.parametrize(
    ("rest", "s", "w"),
    [
        ("Mul(c, s)", normal(6), normal(6, 4, 1, 1)),
        ("Add(c, s)", normal(6, 1, 6), normal(6, 4, 1, 1)),
        ("Mul(c, s)", normal(6, 1, 1), normal(1, 4, 1, 1)),
        ("Add(c, s)", normal(1, 1, 6, 1, 1), normal(6, 4, 1, 1)),
        ("Mul(c, s)", f32(np.inf), normal(6, 4, 1, 1)),
        ("Add(c, s)", f32(np.nan), normal(6, 4, 1, 1)),
        ("Div(c, s)", f32(0), normal(6, 4, 1, 1)),
        ("Div(s, c)", f32(2), normal(6, 4, 1, 1)),
        ("Sub(s, c)", f32(2), normal(6, 4, 1, 1)),
        ("Mul(c, s)", f32(1e30), normal(6, 4, 1, 1) * 1e10),
    ],
)
def test_convolutions_near_misses(rest, s, w):
    graph = recognised(f"c = Conv(x, w); y = {rest}", IMAGE, s=s, w=w)
    assert operators(graph) == f"Conv {rest[:3]}"


@pytest.mark.parametrize("convolution", list(CONVOLUTIONS)[:2])
def test_a_scale_of_the_input_stays_where_it_is(convolution):
    """It may make the input exact, as a division by 255 makes a mask of an image."""
    body = f"z = Div(x, s); y = {convolution.replace('(x', '(z')}"
    constants = CHANNELS | {"s": 255.0, "w": CONVOLUTIONS[convolution]}
    assert operators(recognised(body, IMAGE, **constants)) == "Div Conv"


def test_a_convolution_that_is_read_twice_is_computed_once():
    body = "c = Conv(x, w); d = Mul(c, s); y = Add(d, c)"
    assert operators(recognised(body, IMAGE, w=normal(6, 4, 1, 1), **CHANNELS)) == "Conv Mul Add"


def test_a_deformed_convolution_keeps_its_scale():
    body = "c = DeformConv(x, w, offsets); y = Mul(c, s)"
    constants = {"w": normal(6, 4, 1, 1), "offsets": normal(1, 2, 3, 3), **CHANNELS}
    assert operators(recognised(body, "float[1, 4, 3, 3] x", **constants)) == "DeformConv Mul"


def test_shared_weights_are_left_as_they_are():
    body = "c = Conv(x, w); y = Mul(c, s); r = Relu(x); z = Conv(r, w)"
    graph = recognised(body, IMAGE, "y z", w=normal(6, 4, 1, 1), **CHANNELS)
    assert operators(graph) == "Conv Relu Conv"


@pytest.mark.parametrize(
    ("body", "constants", "expected"),
    [
        ("c = MatMul(x, w); y = Mul(c, g)", {}, "MatMul"),
        ("c = MatMul(x, w); y = Div(c, half)", {"w": normal(2, 4, 6)}, "MatMul"),
        ("y = Gemm<alpha=0.5>(x, w, b)", {}, "MatMul Add"),
        (f"c = Gemm(x, w, b); {BATCH_NORM}", {}, "MatMul Add"),
        ("c = MatMul(x, w); y = Mul(c, g)", {"g": normal(6, 1)}, "MatMul Mul"),
        ("c = MatMul(x, w); y = Mul(c, g)", {"w": normal(4)}, "MatMul Mul"),
        ("c = MatMul(x, w); y = Mul(c, g)", {"w": normal(4, 1)}, "MatMul Mul"),
        ("c = MatMul(x, w); y = Mul(c, half)", {"half": np.inf}, "MatMul Mul"),
    ],
)
def test_scales_and_shifts_of_gemms(body, constants, expected):
    constants = CHANNELS | STATISTICS | {"w": normal(4, 6)} | constants
    assert operators(recognised(body, "float[6, 4] x", **constants)) == expected


def test_integer_division_is_not_a_scale():
    constants = {"w": i64([[1, 2], [3, 5]]), "d": i64(2)}
    graph = recognised("c = MatMul(x, w); y = Div(c, d)", "int64[9, 2] x", **constants)
    assert operators(graph) == "MatMul Div"


SPATIAL = [0, 0, 1, 2, 0, 0, 3, 0]


@pytest.mark.parametrize(
    ("pad", "pads", "reader", "expected"),
    [
        ("Pad(x, pads)", SPATIAL, "Conv(p, w)", "Conv"),
        ("Pad(x, pads, zero)", SPATIAL, "Conv<pads=[1, 0, 0, 2], strides=[2, 1]>(p, w, b)", "Conv"),
        ("Pad(x, pads, zero, axes)", [2, 1], 'Conv<auto_pad="VALID">(p, w)', "Conv"),
        ("Pad(x, pads, half)", SPATIAL, "Conv(p, w)", "Pad Conv"),
        ('Pad<mode="edge">(x, pads)', SPATIAL, "Conv(p, w)", "Pad Conv"),
        ("Pad(x, pads)", [0, 0, -1, 2, 0, 0, 3, 0], "Conv(p, w)", "Pad Conv"),
        ("Pad(x, pads)", [1, 0, 1, 2, 0, 0, 3, 0], "Conv(p, w)", "Pad Conv"),
        ("Pad(x, pads)", SPATIAL, 'Conv<auto_pad="SAME_UPPER">(p, w)', "Pad Conv"),
        ("Pad(x, pads)", SPATIAL, "ConvTranspose(p, w)", "Pad ConvTranspose"),
        ("Pad(x, pads)", SPATIAL, "MaxPool<kernel_shape=[2, 2]>(p)", "Pad MaxPool"),
    ],
)
def test_padding(pad, pads, reader, expected):
    constants = {"w": normal(4, 4, 3, 3), "b": normal(4), "zero": 0.0, "half": 0.5}
    constants |= {"pads": i64(pads), "axes": i64([-1])}
    assert operators(recognised(f"p = {pad}; y = {reader}", IMAGE, **constants)) == expected


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("a = Reshape(x, rows); y = Reshape(a, halves)", "y", "Reshape"),
        ("a = Flatten(x); c = Unsqueeze(a, first); y = Reshape(c, rows)", "y", "Reshape"),
        ("a = Reshape(x, rows); s = Shape(x); c = Reshape(a, s); y = Neg(c)", "y", "Neg"),
        ("a = Unsqueeze(x, first); y = Squeeze(a, first)", "y", ""),
        ("a = Reshape(x, rows); y = Reshape(a, halves)", "y a", "Reshape Reshape"),
    ],
)
def test_reshapes(body, outputs, expected):
    constants = {"rows": i64([-1, 6]), "halves": i64([0, 2, -1]), "first": i64([0])}
    assert operators(recognised(body, IMAGE, outputs, **constants)) == expected
