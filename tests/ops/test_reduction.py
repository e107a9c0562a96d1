import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import interp
from tests.helpers import assert_close, f32, i64, normal, ort_node, run_node

NAN, INF = np.nan, np.inf
GRID = f32([[1, -2], [3, 4]])
OF_NOTHING = {
    "ReduceL1": 0,
    "ReduceL2": 0,
    "ReduceLogSum": -INF,
    "ReduceLogSumExp": -INF,
    "ReduceMax": -INF,
    "ReduceMean": NAN,
    "ReduceMin": INF,
    "ReduceProd": 1,
    "ReduceSum": 0,
    "ReduceSumSquare": 0,
}
FLAT = {"keepdims": 0}
shapes = array_shapes(max_dims=4, max_side=4)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("ReduceSum", [GRID], {"opset": 11, "axes": [-1]}, f32([[-1], [7]])),
        ("ReduceL1", [GRID], {"opset": 17, "axes": [0]}, f32([[4, 6]])),
        ("ReduceSum", [f32(3)], {}, f32(3)),
        ("ReduceSum", [np.ones(4098, np.float16)], FLAT, np.array(4098, np.float16)),
        ("ReduceSum", [i64([2**62, 1])], FLAT, i64(2**62 + 1)),
        ("ReduceMean", [i64([-1, -2])], FLAT, i64(-1)),
        ("ReduceMean", [np.int32([2**31 - 1] * 2)], {}, np.int32([2**31 - 1])),
        ("ReduceMax", [f32([1, NAN, 2])], {}, f32([NAN])),
        ("ReduceMax", [np.int8([])], {}, np.int8([-128])),
        ("ReduceMin", [np.array([], bool)], {}, np.array([True])),
        ("ReduceL1", [GRID], {"noop_with_empty_axes": 1}, abs(GRID)),
        ("ReduceSumSquare", [GRID, i64([])], {"noop_with_empty_axes": 1, **FLAT}, GRID * GRID),
        ("ReduceL2", [np.int32([300_000, 400_001])], {}, np.int32([500_000])),
        ("ReduceL2", [np.float16([300, 400])], {}, np.float16([500])),
        ("ReduceLogSum", [i64([10, 11])], {"opset": 18}, i64([3])),
        ("ReduceLogSumExp", [f32([1000, 1000])], {}, f32([1000 + np.log(2)])),
        (
            "ReduceLogSumExp",
            [f32([[-INF, -INF], [INF, 1], [NAN, INF], [-INF, -200]]), i64([1])],
            FLAT,
            f32([-INF, INF, NAN, -200]),
        ),
        ("ArgMax", [f32([1, NAN, 2])], FLAT, i64(1)),
        ("ArgMax", [i64([2**62, 2**62 + 1])], {"opset": 1}, i64([1])),
        ("ArgMin", [normal(0, 3)], {"axis": -1, **FLAT}, i64([])),
        ("CumSum", [normal(0, 3), i64(0)], {"exclusive": 1}, normal(0, 3)),
        ("CumSum", [f32([1, INF, 2]), i64([0])], {"exclusive": 1}, f32([0, 1, INF])),
        ("CumSum", [np.float16([2048, 1, 1]), i64(0)], {}, np.float16([2048, 2048, 2050])),
        (
            "CumProd",
            [np.uint32([2, 0, 3]), np.int32([-1])],
            {"opset": 26, "exclusive": 1, "reverse": 1},
            np.uint32([0, 3, 1]),
        ),
        ("LogCumSumExp", [f32([-INF, 900, INF, NAN])], {"opset": 29}, f32([-INF, 900, INF, NAN])),
    ],
)
def test_cases(op, inputs, options, expected):
    assert_close(run_node(op, *inputs, **options), expected)


@pytest.mark.parametrize(("op", "neutral"), OF_NOTHING.items())
def test_empty_tensors(op, neutral):
    assert_close(run_node(op, normal(0, 2), i64([0])), f32([[neutral] * 2]))
    assert_close(run_node(op, normal(0, 2), i64([1])), normal(0, 1))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("ReduceSum", [GRID, i64([2])], "axis 2 is outside"),
        ("ReduceL2", [GRID, f32([0])], "integer type"),
        ("ReduceSum", [GRID > 0], "numeric type"),
        ("ArgMax", [normal(0, 2)], "at least 1"),
        ("CumSum", [GRID, i64(-3)], "axis -3 is outside"),
        ("CumSum", [GRID, i64([0, 1])], "number of elements"),
    ],
)
def test_errors(op, inputs, message):
    with pytest.raises(interp.ShapeError, match=message):
        run_node(op, *inputs)


@given(st.data(), shapes, st.sampled_from(list(OF_NOTHING)), st.booleans())
def test_reductions_agree_with_onnx_runtime(data, shape, op, keepdims):
    axes = i64(data.draw(st.lists(st.integers(-len(shape), -1), unique=True)))
    x = abs(normal(*shape)) if op == "ReduceLogSum" else normal(*shape)
    expected = ort_node(op, x, axes, keepdims=keepdims)
    assert_close(run_node(op, x, axes, keepdims=keepdims), expected)


@given(st.data(), shapes, st.sampled_from(["ArgMax", "ArgMin"]), st.booleans(), st.booleans())
def test_ties_go_to_the_first_or_the_last(data, shape, op, keepdims, last):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = normal(*shape).round()
    options = {"axis": axis, "keepdims": keepdims, "select_last_index": last}
    assert_close(run_node(op, x, **options), ort_node(op, x, **options))


@given(st.data(), shapes, st.booleans(), st.booleans())
def test_cumsum_agrees_with_onnx_runtime(data, shape, exclusive, reverse):
    inputs = normal(*shape), i64(data.draw(st.integers(-len(shape), len(shape) - 1)))
    options = {"exclusive": exclusive, "reverse": reverse}
    assert_close(run_node("CumSum", *inputs, **options), ort_node("CumSum", *inputs, **options))
