"""Gathering, scattering, masking and selecting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import interp
from tests.helpers import assert_close, f32, i64, node_model, normal, ort_node, run_node

NAN, INF = np.nan, np.inf
ROW = f32([1, 2, 3])
GRID = f32([[1, 2, 3], [4, 5, 6]])
WORDS = np.array([["b", ""], ["a", "c"], ["b", ""]], object)
MEAN = {"reduction": "mean", "opset": 29}
shapes = array_shapes(max_dims=3, max_side=4)
reductions = st.sampled_from(["add", "mul", "max", "min"])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("Gather", [WORDS, i64(-1)], {"axis": 1}, WORDS[:, 1]),
        ("Gather", [normal(0, 3), i64([])], {}, normal(0, 3)),
        ("GatherElements", [GRID, i64([[-1], [0], [1]])], {}, f32([[4], [1], [4]])),
        ("GatherElements", [GRID, i64([[], []])], {"axis": 1}, normal(2, 0)),
        ("GatherND", [GRID, i64([1, -1])], {"opset": 11}, f32(6)),
        ("GatherND", [GRID, np.zeros((0, 1), np.int32)], {"opset": 29}, normal(0, 3)),
        ("Scatter", [ROW, i64([2]), f32([9])], {"opset": 9}, f32([1, 2, 9])),
        ("ScatterND", [ROW, i64([[], []]), GRID], {"reduction": "add"}, f32([6, 9, 12])),
        (
            "ScatterND",
            [WORDS[0], i64([1]), np.array("z", object)],
            {},
            np.array(["b", "z"], object),
        ),
        ("ScatterND", [GRID, np.zeros((0, 1), np.int64), normal(0, 3)], {}, GRID),
        ("ScatterElements", [ROW, i64([0]), f32([NAN])], {"reduction": "max"}, f32([NAN, 2, 3])),
        ("ScatterElements", [i64([-1, 5]), i64([0]), i64([-2])], MEAN, i64([-2, 5])),
        ("ScatterElements", [i64([2**63 - 1]), i64([0]), i64([2**63 - 3])], MEAN, i64([2**63 - 2])),
        ("ScatterElements", [np.int8([9]), i64([0] * 300), np.int8([9] * 300)], MEAN, np.int8([9])),
        ("ScatterElements", [f32([3e38]), i64([0, 0]), f32([3e38, -INF])], MEAN, f32([-INF])),
        (
            "TensorScatter",
            [GRID, f32([[7, 8], [9, 0]]), i64([2, 4])],
            {"axis": 1, "mode": "circular", "opset": 24},
            f32([[8, 2, 7], [4, 9, 0]]),
        ),
        ("ReverseSequence", [GRID, i64([2, 0, 1])], {}, f32([[4, 2, 3], [1, 5, 6]])),
        ("OneHot", [i64([-1, 1]), i64(2), f32([0, 1])], {"opset": 9}, f32([[0, 0], [0, 1]])),
        ("OneHot", [f32([-1, 2, -3]), f32([2.5]), i64([5, 7])], {}, i64([[5, 7], [5, 5], [5, 5]])),
        ("OneHot", [i64(1), i64(2), WORDS[1]], {"axis": 0}, WORDS[1]),
        ("EyeLike", [GRID], {"k": -1, "dtype": 9}, np.eye(2, 3, -1, bool)),
        ("Trilu", [f32([[1, 2], [NAN, 4]])], {}, f32([[1, 2], [0, 4]])),
        ("Trilu", [GRID, i64(2**63 - 1)], {"upper": 0}, GRID),
        ("Trilu", [WORDS, i64(1)], {}, np.full((3, 2), "", object)),
        ("NonZero", [f32(1)], {}, np.zeros((0, 1), np.int64)),
        ("NonZero", [f32([0, -0.0, NAN])], {}, i64([[2]])),
        ("NonZero", [WORDS[0]], {}, i64([[0]])),
        ("NonZero", [normal(0, 3)], {}, i64([[], []])),
        ("Compress", [GRID, np.array([False, True])], {"axis": -1}, f32([[2], [5]])),
        ("Compress", [GRID, np.array([False])], {}, f32([])),
        (
            "Unique",
            [WORDS],
            {"axis": 0, "outputs": 4},
            [WORDS[1:], i64([1, 0]), i64([1, 0, 1]), i64([1, 2])],
        ),
        ("Unique", [normal(0, 3)], {"axis": 0, "outputs": 2}, [normal(0, 3), i64([])]),
        ("Unique", [f32([0, -0.0, NAN, NAN])], {}, f32([0, NAN])),
        ("TopK", [ROW], {"opset": 1, "k": 1, "outputs": 2}, [f32([3]), i64([2])]),
        ("TopK", [ROW, i64([0])], {"outputs": 2}, [f32([]), i64([])]),
        ("TopK", [f32([INF, NAN, 1]), i64([2])], {"outputs": 2}, [f32([NAN, INF]), i64([1, 0])]),
        ("TopK", [f32([-0.0, 0, -1]), i64([2])], {"outputs": 2}, [f32([0, 0]), i64([0, 1])]),
        ("TopK", [np.int8([-128, 0]), i64([1])], {"outputs": 2}, [np.int8([0]), i64([1])]),
    ],
)
def test_cases(op, inputs, options, expected):
    assert_close(run_node(op, *inputs, **options), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Gather", [ROW, i64([3])], {}, "index"),
        ("GatherElements", [ROW, i64([-4])], {}, "index"),
        ("GatherElements", [GRID, i64([[0]] * 3)], {"axis": 1}, "axis 0 of the data"),
        ("GatherND", [ROW, i64([0, 0])], {}, "2 coordinates"),
        ("GatherND", [GRID, i64([[0]])], {"batch_dims": 1}, "batch sizes"),
        ("GatherND", [GRID, i64([0, 3])], {}, "index"),
        ("ScatterElements", [ROW, i64([0]), ROW], {}, "the updates"),
        ("ScatterND", [ROW, i64([[3]]), f32([0])], {}, "index"),
        ("ScatterND", [ROW > 1, i64([0]), np.array(True)], MEAN, "integers or floats"),
        ("TensorScatter", [GRID, GRID, i64([0, 1])], {"axis": 1, "opset": 24}, "write index 1"),
        ("TensorScatter", [GRID, GRID], {"opset": 24}, "batch axis"),
        ("ReverseSequence", [GRID, i64([1, 1, 3])], {}, "length 3 is outside"),
        ("ReverseSequence", [GRID, i64([1, 1])], {"batch_axis": 0}, "time_axis"),
        ("OneHot", [i64(0), i64(0), f32([0, 1])], {}, "depth"),
        ("OneHot", [i64(0), f32(NAN), f32([0, 1])], {}, "finite"),
        ("Trilu", [ROW], {}, "rank 2 or more"),
        ("Compress", [ROW, np.ones(4, bool)], {}, "index 3"),
        ("TopK", [ROW, i64([4])], {"outputs": 2}, "at least 4"),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_errors(op, inputs, options, message, optimize):
    proto, feeds = node_model(op, inputs, **options)
    with pytest.raises(interp.Error, match=message):
        interp.load(proto, optimize=optimize).run(feeds)


def agree(op, *inputs, **options):
    assert_close(run_node(op, *inputs, **options), ort_node(op, *inputs, **options))


def indices_into(size, shape):
    return arrays(np.int64, shape, elements=st.integers(-size, size - 1))


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


def index_tuples(data, sizes, shape):
    return np.stack([data.draw(indices_into(size, shape)) for size in sizes], -1)


@given(st.data(), shapes, array_shapes(min_dims=0, max_dims=2, min_side=0))
def test_gather(data, shape, index_shape):
    axis = data.draw(axes_of(shape))
    agree("Gather", normal(*shape), data.draw(indices_into(shape[axis], index_shape)), axis=axis)


@given(st.data(), shapes, reductions)
def test_gather_and_scatter_elements(data, shape, reduction):
    axis = data.draw(axes_of(shape))
    index_shape = [data.draw(st.integers(1, size)) for size in shape]
    index_shape[axis] = data.draw(st.integers(1, 6))
    x, indices = normal(*shape), data.draw(indices_into(shape[axis], index_shape))
    agree("GatherElements", x, indices, axis=axis)
    updates = normal(*index_shape, seed=1)
    agree("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


@given(st.data(), shapes, array_shapes(min_dims=0, max_dims=2))
def test_gather_nd(data, shape, outer):
    batch = data.draw(st.integers(0, len(shape) - 1))
    end = data.draw(st.integers(batch + 1, len(shape)))
    indices = index_tuples(data, shape[batch:end], shape[:batch] + outer)
    agree("GatherND", normal(*shape), indices, batch_dims=batch)


@given(st.data(), shapes, array_shapes(max_dims=2), reductions)
def test_scatter_nd(data, shape, outer, reduction):
    depth = data.draw(st.integers(1, len(shape)))
    indices, updates = index_tuples(data, shape[:depth], outer), normal(*outer, *shape[depth:])
    agree("ScatterND", normal(*shape, seed=1), indices, updates, reduction=reduction)


@given(st.data(), array_shapes(max_dims=3, max_side=9), st.booleans())
def test_top_k_breaks_ties_by_position(data, shape, largest):
    axis = data.draw(axes_of(shape))
    k = i64([data.draw(st.integers(1, shape[axis]))])
    agree("TopK", normal(*shape).round(), k, axis=axis, largest=largest, outputs=2)


@given(st.data(), shapes, st.booleans())
def test_unique(data, shape, in_order):
    axis = data.draw(st.none() | axes_of(shape))
    agree("Unique", i64(normal(*shape)), axis=axis, sorted=in_order, outputs=4)
