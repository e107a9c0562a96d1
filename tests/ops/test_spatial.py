import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import interp
from interp.ir.dtypes import dtype_named
from interp.ops.spatial import conv
from tests.helpers import (
    assert_close,
    f32,
    i64,
    node_model,
    normal,
    ort_node,
    parse_model,
    reference_node,
    run_model,
    run_node,
)

FIVE = f32([[[1, 2, 3, 4, 5]]])
ONES = f32([[[1, 1, 1]]])
PAIRS = {"kernel_shape": [2], "strides": [2]}
SAME = ["SAME_UPPER", "SAME_LOWER"]


def per_axis(draw, rank, least, most):
    return draw(st.lists(st.integers(least, most), min_size=rank, max_size=rank))


@st.composite
def windows(draw, auto_pads=("NOTSET", "NOTSET", "VALID", *SAME)):
    """Spatial sizes that hold at least one window, and the attributes of that window."""
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = (per_axis(draw, rank, 1, 3) for _ in range(3))
    attributes = {"kernel_shape": kernel, "auto_pad": draw(st.sampled_from(auto_pads))}
    if attributes["auto_pad"] in SAME:  # ONNX Runtime gets dilations and wide strides wrong here.
        dilations, strides = [1] * rank, list(map(min, strides, kernel))
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, k - 1)) for k in kernel * 2]
    sizes = [k * d + draw(st.integers(0, 3)) for k, d in zip(kernel, dilations, strict=True)]
    return sizes, attributes | {"strides": strides, "dilations": dilations}


@st.composite
def pools(draw):
    sizes, attributes = draw(windows())
    ceil_mode = attributes["auto_pad"] != "VALID" and draw(st.booleans())
    return normal(2, 2, *sizes), attributes | {"ceil_mode": ceil_mode}


def assert_like(oracle, op, *inputs, **options):
    assert_close(run_node(op, *inputs, **options), oracle(op, *inputs, **options))


@given(windows(), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_conv_agrees_with_onnx_runtime(window, group, depth, filters, biased):
    sizes, attributes = window
    x = normal(2, group * depth, *sizes)
    w = normal(group * filters, depth, *attributes["kernel_shape"])
    assert_like(ort_node, "Conv", x, w, *[normal(len(w))] * biased, group=group, **attributes)


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 4), st.sampled_from(SAME))
def test_conv_pads_for_any_stride_and_dilation(size, stride, dilation, auto_pad):
    options = {"strides": [stride], "dilations": [dilation], "auto_pad": auto_pad}
    assert_like(reference_node, "Conv", normal(1, 2, size), normal(3, 2, 2), **options)


@given(windows(), st.integers(1, 3), st.integers(1, 2), st.data())
def test_conv_transpose_agrees_with_onnx_runtime(window, group, filters, data):
    sizes, attributes = window
    extra = [data.draw(st.integers(0, stride - 1)) for stride in attributes["strides"]]
    x, w = normal(2, group * 2, *sizes), normal(group * 2, filters, *attributes["kernel_shape"])
    options = attributes | {"group": group, "output_padding": extra}
    assert_like(ort_node, "ConvTranspose", x, w, normal(group * filters), **options)


@pytest.mark.parametrize("auto_pad", ["NOTSET", *SAME])
@pytest.mark.parametrize("size", [9, 10, 11])
def test_conv_transpose_crops_to_output_shape(auto_pad, size):
    options = {"strides": [2], "output_shape": [size], "auto_pad": auto_pad}
    assert_like(ort_node, "ConvTranspose", FIVE, normal(1, 2, 3), **options)


@given(pools(), st.integers(1, 2), st.integers(0, 1))
def test_max_pool_agrees_with_onnx_runtime(pool, outputs, order):
    x, attributes = pool
    tied = np.round(x)
    assert_like(ort_node, "MaxPool", tied, outputs=outputs, storage_order=order, **attributes)


@given(pools(), st.booleans())
def test_average_pool_agrees_with_onnx_runtime(pool, include):
    assert_like(ort_node, "AveragePool", pool[0], count_include_pad=include, **pool[1])


@given(pools(), st.integers(1, 3))
def test_lp_pool_agrees_with_onnx_runtime(pool, p):
    assert_like(ort_node, "LpPool", pool[0], p=p, **pool[1])


@given(windows(auto_pads=["NOTSET"]), st.integers(1, 2), st.integers(1, 2))
def test_deform_conv_agrees_with_onnx_runtime(window, group, offset_group):
    sizes, attributes = window
    assume(len(sizes) == 2)
    del attributes["auto_pad"]
    x, w = normal(2, 2, *sizes), normal(2, 2 // group, *attributes["kernel_shape"])
    places = ort_node("Conv", x, w, group=group, **attributes).shape[2:]
    taps = offset_group * w[0, 0].size
    inputs = x, w, normal(2, 2 * taps, *places), normal(2), normal(2, taps, *places)
    options = attributes | {"group": group, "offset_group": offset_group}
    assert_like(ort_node, "DeformConv", *inputs, **options)


def test_deform_conv_moves_along_each_of_three_axes():
    x, w = normal(1, 2, 4, 4, 4), normal(3, 2, 2, 2, 2)
    offset = np.tile(f32([0, 1, -1]), 8).reshape(1, 24, 1, 1, 1) * np.ones((3, 3, 3), np.float32)
    expected = run_node("Conv", x[:, :, :, 1:, :-1], w, pads=[0, 0, 1, 0, 1, 0])
    assert_close(run_node("DeformConv", x, w, offset), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("AveragePool", [FIVE], PAIRS | {"ceil_mode": 1, "count_include_pad": 1}, [1.5, 3.5, 5]),
        ("MaxPool", [FIVE], PAIRS | {"pads": [1, 1], "ceil_mode": 1}, [1, 3, 5]),
        ("MaxPool", [FIVE], PAIRS | {"auto_pad": "VALID", "ceil_mode": 1}, [2, 4]),
        ("MaxPool", [FIVE], PAIRS | {"auto_pad": ""}, [2, 4]),
        ("MaxPool", [FIVE], {"kernel_shape": [6], "strides": [2], "ceil_mode": 1}, [5]),
        ("MaxPool", [FIVE], PAIRS | {"dilations": [2], "auto_pad": "SAME_LOWER"}, [2, 4, 4]),
        ("MaxPool", [-FIVE], PAIRS | {"pads": [3, 0]}, [-np.inf, -1, -2, -4]),
        ("MaxPool", [f32([[[1, np.nan, np.nan, 2, 3, 4]]])], PAIRS, [np.nan, np.nan, 4]),
        ("AveragePool", [FIVE], PAIRS | {"pads": [3, 0]}, [0, 1, 2.5, 4.5]),
        ("LpPool", [FIVE], PAIRS | {"p": 0.5, "opset": 1}, [5.828427, 13.928203]),
        ("GlobalLpPool", [-FIVE], {"p": 3}, [225 ** (1 / 3)]),
        ("Conv", [FIVE, ONES], {"dilations": [2], "auto_pad": "SAME_UPPER"}, [4, 6, 9, 6, 8]),
        ("Conv", [FIVE, ONES], {"pads": [4, 0], "strides": [3]}, [0, 3, 12]),
        (
            "ConvTranspose",
            [FIVE[..., :2], ONES[..., :1]],
            {"strides": [2], "auto_pad": "SAME_LOWER"},
            [1, 0, 2, 0],
        ),
        ("ConvTranspose", [ONES, ONES], {"output_shape": [1, 1, 3]}, [2, 3, 2]),
    ],
)
def test_borders(op, inputs, attributes, expected):
    assert_close(run_node(op, *inputs, **attributes), f32([[expected]]))


def test_explicit_zeros_take_part_in_a_max_pool():
    graph = """g (float[1,1,2] x) => (float[1,1,3] y) {
        padded = Pad(x, pads)
        y = MaxPool<kernel_shape=[2]>(padded) }"""
    model = parse_model(graph, pads=i64([0, 0, 1, 0, 0, 1]))
    assert_close(run_model(model, {"x": f32([[[-1, -2]]])}), [f32([[[0, -1, 0]]])])


def test_max_pool_indexes_the_least_value_and_nan():
    least = np.full((1, 1, 3), -128, np.int8)
    assert_close(run_node("MaxPool", least, outputs=2, pads=[1, 0], **PAIRS)[1], i64([[[0, 1]]]))
    x = f32([[[1, np.nan, np.nan, 2]]])
    assert_close(run_node("MaxPool", x, outputs=2, **PAIRS)[1], i64([[[1, 2]]]))


def test_max_unpool_inverts_max_pool():
    x = normal(2, 3, 5)
    y, indices = run_node("MaxPool", x, outputs=2, **PAIRS)
    restored = run_node("MaxUnpool", y, indices, i64(x.shape), **PAIRS)
    assert_close(restored, np.where(np.isin(x, y), x, 0))


def test_conv_in_bands_is_conv_at_once(monkeypatch):
    monkeypatch.setattr(conv, "_MAX_UNFOLDED", 300)
    options = {"pads": [2, 1, 1, 0], "strides": [2, 1]}
    assert_like(ort_node, "Conv", normal(1, 3, 17, 6), normal(2, 3, 3, 3), **options)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("Conv", [(1, 2, 5), (3, 2, 2), (3,)], {}),
        ("ConvTranspose", [(1, 2, 5), (2, 3, 2), (3,)], {}),
        ("DeformConv", [(1, 2, 5), (3, 2, 2), (1, 2, 4)], {}),
        ("CausalConvWithState", [(1, 2, 5), (2, 1, 3)], {"activation": "silu", "opset": 29}),
        ("MaxPool", [(1, 2, 5)], PAIRS),
        ("AveragePool", [(1, 2, 5)], PAIRS),
        ("LpPool", [(1, 2, 5)], PAIRS),
        ("GlobalAveragePool", [(1, 2, 5)], {}),
        ("GlobalMaxPool", [(1, 2, 5)], {}),
        ("GlobalLpPool", [(1, 2, 5)], {}),
        ("LRN", [(1, 2, 5)], {"size": 3}),
    ],
)
def test_other_floats_follow_float32(op, shapes, attributes, name):
    inputs = [normal(*shape).astype(dtype_named(name)) for shape in shapes]
    expected = run_node(op, *map(f32, inputs), **attributes).astype(inputs[0].dtype)
    tolerance = 1e-4 if name == "float64" else 1e-2
    assert_close(run_node(op, *inputs, rtol=tolerance, **attributes), expected, rtol=tolerance)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "expected"),
    [
        ("Conv", [(0, 2, 5), (3, 2, 2)], {}, (0, 3, 4)),
        ("Conv", [(1, 0, 5), (3, 0, 2)], {}, (1, 3, 4)),
        ("Conv", [(1, 2, 0), (3, 2, 2)], {"auto_pad": "SAME_UPPER"}, (1, 3, 0)),
        ("ConvTranspose", [(0, 2, 5), (2, 3, 2)], {}, (0, 3, 6)),
        ("DeformConv", [(0, 2, 5), (3, 2, 2), (0, 2, 4)], {}, (0, 3, 4)),
        ("MaxPool", [(0, 2, 5)], PAIRS, (0, 2, 2)),
        ("AveragePool", [(1, 2, 0)], PAIRS, (1, 2, 0)),
        ("LRN", [(0, 2, 5)], {"size": 3}, (0, 2, 5)),
    ],
)
def test_empty_tensors(op, shapes, attributes, expected):
    result = run_node(op, *(normal(*shape) for shape in shapes), **attributes)
    assert_close(result, np.zeros(expected, np.float32))


def test_lrn_with_an_even_size_looks_further_ahead():
    x = f32([[1, 2, 3]])
    y = run_node("LRN", x, size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_close(y, x / f32([5, 13, 9]))


@pytest.mark.parametrize("split", [0, 1, 7])
def test_causal_conv_in_chunks_is_causal_conv_at_once(split):
    x, w = normal(2, 3, 7), normal(3, 1, 3)
    options = {"dilation": 2, "outputs": 2, "opset": 29}
    whole = reference_node("CausalConvWithState", x, w, **options)
    head, state = run_node("CausalConvWithState", x[..., :split], w, **options)
    tail, state = run_node("CausalConvWithState", x[..., split:], w, None, state, **options)
    assert_close([np.concatenate([head, tail], 2), state], whole)


@pytest.mark.parametrize("dtype", [np.int8, np.complex64, np.bool_])
def test_col2im_adds_overlaps_in_any_dtype(dtype):
    y = run_node("Col2Im", np.ones((1, 2, 2), dtype), i64([1, 3]), i64([1, 2]))
    assert_close(y, np.array([[[[1, 2, 1]]]]).astype(dtype))


def test_sizes_stay_symbolic():
    inputs = [normal(1, 2, 8, 8), normal(4, 2, 3, 3)]
    options = {"strides": [2, 1], "auto_pad": "SAME_UPPER", "constants": [1], "symbolic": True}
    shape = interp.load(node_model("Conv", inputs, **options)[0]).infer_shapes()["y0"].shape
    assert list(map(str, shape)) == ["x0_0", "4", "(x0_2+1)//2", "x0_3"]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Conv", [FIVE, normal(1, 2, 3)], {}, "channels"),
        ("Conv", [FIVE, normal(1, 1, 6)], {}, "to hold a window"),
        ("Conv", [FIVE, ONES, normal(2)], {}, "the bias"),
        ("Conv", [FIVE, ONES], {"group": 0}, "group"),
        ("Conv", [FIVE, ONES], {"strides": [0]}, "strides"),
        ("Conv", [FIVE, ONES], {"kernel_shape": [2]}, "kernel"),
        ("Conv", [FIVE, ONES], {"pads": [1, 1], "auto_pad": "VALID"}, "cannot be combined"),
        ("ConvTranspose", [FIVE, ONES], {"pads": [4, 4]}, "at least 0"),
        ("MaxPool", [FIVE], {}, "kernel_shape"),
        ("MaxPool", [FIVE], {"kernel_shape": [2, 2]}, "spatial axes"),
        ("LpPool", [FIVE], PAIRS | {"p": 0}, "p must be positive"),
        ("MaxUnpool", [ONES, i64([[[0, 2, 6]]])], PAIRS, "index 6"),
        ("Col2Im", [normal(1, 2, 3), i64([1, 3]), i64([1, 2])], {}, "numbers of blocks"),
        ("DeformConv", [FIVE, ONES, normal(1, 2, 3)], {}, "offset"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **attributes)
