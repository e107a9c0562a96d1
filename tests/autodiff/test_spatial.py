import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.ops.spatial import conv
from tests.autodiff.node_checks import FEW, check_gradient_model, check_node, gradients_of
from tests.helpers import assert_close, f32, i64, node_model, normal, run_node

SIZES = st.integers(1, 2)
IMAGE, FILTERS = normal(2, 4, 5, 6), normal(4, 2, 3, 2)
PAIRS = {"kernel_shape": [2], "strides": [2]}
STRIDED = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}


@st.composite
def windows(draw, auto_pads=("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")):
    """Spatial sizes that hold a window, and its attributes. Pads may be wider than the kernel."""
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = ([draw(st.integers(1, 3)) for _ in range(rank)] for _ in range(3))
    attributes = {"kernel_shape": kernel, "auto_pad": draw(st.sampled_from(auto_pads))}
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, k)) for k in kernel * 2]
    if draw(st.booleans()):
        attributes["strides"] = strides
    sizes = [k * d + draw(st.integers(0, 2)) for k, d in zip(kernel, dilations, strict=True)]
    return [size + 2 for size in sizes], attributes | {"dilations": dilations}


@FEW
@given(windows(), st.integers(1, 3), SIZES, SIZES)
def test_conv(window, group, depth, filters):
    sizes, attributes = window
    w = normal(group * filters, depth, *attributes["kernel_shape"]) / 4
    x = normal(2, group * depth, *sizes)
    check_node("Conv", x, w, normal(len(w)), group=group, **attributes)


@FEW
@given(windows(), SIZES, SIZES, st.integers(0, 2))
def test_conv_transpose(window, group, filters, extra):
    sizes, attributes = window
    x, w = normal(2, group * 2, *sizes), normal(group * 2, filters, *attributes["kernel_shape"])
    options = attributes | {"group": group, "output_padding": [extra] * len(sizes)}
    check_node("ConvTranspose", x, w, normal(group * filters), **options)


@pytest.mark.parametrize("size", [8, 11, 15])
def test_conv_transpose_with_output_shape(size):
    check_node("ConvTranspose", normal(1, 2, 5), normal(2, 2, 3), strides=[2], output_shape=[size])


@pytest.mark.parametrize(
    ("op", "name", "values"),
    [
        ("MaxPool", "outputs", [1, 2]),
        ("AveragePool", "count_include_pad", [0, 1]),
        ("LpPool", "p", [1, 2, 3]),
    ],
)
@FEW
@given(window=windows(), ceil_mode=st.booleans(), data=st.data())
def test_pools(op, name, values, window, ceil_mode, data):
    sizes, attributes = window
    options = attributes | {name: data.draw(st.sampled_from(values)), "ceil_mode": ceil_mode}
    check_node(op, normal(2, 2, *sizes), **options)


@FEW
@given(windows(auto_pads=["NOTSET"]), SIZES, SIZES, st.booleans())
def test_deform_conv(window, group, offset_group, masked):
    sizes, attributes = window
    del attributes["auto_pad"]
    x, w = normal(2, 2, *sizes), normal(2, 2 // group, *attributes["kernel_shape"])
    places = run_node("Conv", x, w, group=group, **attributes).shape[2:]
    taps = offset_group * w[0, 0].size
    others = [normal(2), normal(2, taps, *places)] * masked
    offset = normal(2, len(sizes) * taps, *places, seed=1)
    options = attributes | {"group": group, "offset_group": offset_group}
    check_node("DeformConv", x, w, offset, *others, **options)


@FEW
@given(windows(auto_pads=["NOTSET"]))
def test_col2im(window):
    sizes, attributes = window
    del attributes["auto_pad"]
    blocks = run_node("MaxPool", normal(1, 1, *sizes), **attributes).size
    kernel = i64(attributes.pop("kernel_shape"))
    check_node("Col2Im", normal(2, 2 * kernel.prod(), blocks), i64(sizes), kernel, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Conv", [IMAGE, FILTERS, normal(4)], STRIDED | {"group": 2}),
        ("Conv", [IMAGE, FILTERS], {"group": 2, "kernel_shape": [3, 2], "dilations": [1, 2]}),
        ("Conv", [IMAGE, FILTERS], {"group": 2, "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", [IMAGE, FILTERS], STRIDED | {"output_padding": [1, 0]}),
        ("MaxPool", [IMAGE], STRIDED),
        ("AveragePool", [IMAGE], STRIDED),
        ("LpPool", [IMAGE], STRIDED | {"p": 3}),
        ("GlobalLpPool", [IMAGE], {"p": 3}),
        ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
        ("MaxUnpool", [normal(1, 1, 3), i64([[[1, 1, 4]]])], PAIRS),
        ("DeformConv", [normal(1, 2, 3, 3), normal(2, 2, 1, 2), normal(1, 4, 3, 2)], {}),
    ],
)
def test_gradients_are_differentiable_and_savable(tmp_path, op, inputs, attributes):
    check_gradient_model(tmp_path, op, *inputs, **attributes)


def test_causal_conv():
    inputs = normal(2, 3, 4), normal(3, 1, 3), normal(3), normal(2, 3, 2)
    check_node("CausalConvWithState", *inputs, activation="silu", outputs=2, opset=27)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "expected"),
    [
        ("MaxPool", [2, 2, 1, 3], PAIRS, [1, 0, 0, 1]),
        ("MaxPool", [1, np.nan, np.nan, np.nan], PAIRS, [0, 1, 1, 0]),
        ("MaxPool", [-np.inf, -np.inf], {"kernel_shape": [2], "pads": [2, 0]}, [2, 0]),
        ("MaxPool", [1, 5, 1], {"kernel_shape": [2], "pads": [0, 3]}, [0, 2, 1]),
        ("LpPool", [0, 0, 0, -2], PAIRS, [0, 0, 0, -1]),
        ("LpPool", [0, 0, 0, -2], PAIRS | {"p": 0.5, "opset": 1}, [0, 0, 0, -1]),
        ("GlobalLpPool", [0, 0], {}, [0, 0]),
    ],
)
def test_ties_and_kinks(op, x, attributes, expected):
    assert_close(gradients_of(op, f32([[x]]), **attributes), [f32([[expected]])])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats(op, dtype):
    expected = gradients_of(op, IMAGE, FILTERS, group=2, **STRIDED)
    found = gradients_of(op, IMAGE.astype(dtype), FILTERS.astype(dtype), group=2, **STRIDED)
    assert_close(found, [each.astype(dtype) for each in expected], rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
@pytest.mark.parametrize("shape", [(0, 2, 4), (2, 2, 0)])
def test_empty_images(op, shape):
    inputs = [normal(*shape), normal(2, 2, 2)][: 1 + op.startswith("Conv")]
    assert_close(gradients_of(op, *inputs, **PAIRS), list(map(np.zeros_like, inputs)))


def test_the_weights_gradient_is_summed_over_bands(monkeypatch):
    expected = gradients_of("Conv", IMAGE, FILTERS, group=2, **STRIDED)
    monkeypatch.setattr(conv, "_MAX_UNFOLDED", 1)
    assert_close(gradients_of("Conv", IMAGE, FILTERS, group=2, **STRIDED), expected)


@pytest.mark.parametrize("op", ["Conv", "AveragePool"])
def test_one_model_serves_sizes_that_leave_different_rests(op):
    inputs = [IMAGE, normal(4, 4, 3, 2)][: 1 + (op == "Conv")]
    model = interp.load(node_model(op, inputs, symbolic=True, constants=[1], **STRIDED)[0])
    for size in (5, 6, 7):
        x = normal(2, 4, size, size)
        dy = np.ones_like(model.run({"x0": x})["y0"])
        expected = gradients_of(op, x, *inputs[1:], **STRIDED)[0]
        assert_close(model.backward({"x0": x}, {"y0": dy})["x0"], expected)
