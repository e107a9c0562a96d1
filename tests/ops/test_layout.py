"""Reshaping, slicing, joining, padding and tiling."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import interp
from interp.ir.dtypes import dtype_named
from tests.helpers import assert_close, f32, i64, node_model, normal, ort_node, run_node

LARGEST, SMALLEST = 2**63 - 1, -(2**63)
ROW = f32([1, 2, 3])
BOX = normal(2, 3, 4)
EMPTY = normal(0, 3)
DTYPES = ["bool", "uint8", "int64", "float16", "bfloat16", "complex64", "float8_e4m3fn", "int4"]


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("Reshape", [BOX], {"opset": 1, "shape": [0, -1]}, BOX.reshape(2, 12)),
        ("Reshape", [f32([5]), i64([])], {}, f32(5)),
        ("Reshape", [EMPTY, i64([-1, 3, 1])], {}, normal(0, 3, 1)),
        ("Reshape", [EMPTY, i64([3, 0])], {"allowzero": 1}, normal(3, 0)),
        ("Flatten", [f32(5)], {"axis": 0}, f32([[5]])),
        ("Flatten", [EMPTY], {"axis": 2}, normal(0, 1)),
        ("Squeeze", [BOX[:1, :, :1]], {"opset": 11}, BOX[0, :, 0]),
        ("Squeeze", [BOX[:1, :, :1]], {"opset": 11, "axes": [-1]}, BOX[:1, :, 0]),
        ("Squeeze", [BOX[:1], i64([])], {}, BOX[:1]),
        ("Unsqueeze", [ROW], {"opset": 11, "axes": [-1, 0]}, ROW[None, :, None]),
        ("Unsqueeze", [ROW, i64(0)], {}, ROW[None]),
        ("Transpose", [f32(5)], {}, f32(5)),
        ("Transpose", [EMPTY], {"perm": [1, 0]}, normal(3, 0)),
        ("Expand", [BOX, i64([1])], {}, BOX),
        ("Expand", [ROW, i64([0, 1])], {}, EMPTY),
        ("Shape", [BOX], {"start": -9, "end": -1}, i64([2, 3])),
        ("Shape", [BOX], {"start": 2, "end": 1}, i64([])),
        ("Shape", [f32(5)], {"opset": 1}, i64([])),
        ("Size", [EMPTY], {}, i64(0)),
        ("ConstantOfShape", [i64([])], {}, f32(0)),
        ("ConstantOfShape", [i64([0, 3])], {"opset": 9}, EMPTY),
        ("Range", [i64(5), i64(2), i64(1)], {}, i64([])),
        ("Range", [i64(2**62), i64(2**62 - 3), i64(-2)], {}, i64([2**62, 2**62 - 2])),
        (
            "Range",
            list(map(np.int16, ([-30000], [30000], [25000]))),
            {},
            np.int16([-3e4, -5e3, 2e4]),
        ),
        ("Slice", [BOX], {"opset": 9, "starts": [1], "ends": [99], "axes": [2]}, BOX[..., 1:]),
        ("Slice", [ROW, i64([-1]), i64([LARGEST]), None, i64([-1])], {}, f32([])),
        ("Slice", [ROW, i64([-1]), i64([SMALLEST]), None, i64([-1])], {}, ROW[::-1]),
        ("Slice", [ROW, i64([-9]), i64([-9]), None, i64([-1])], {}, ROW[:1]),
        ("Slice", [ROW, i64([9]), i64([-9]), None, i64([SMALLEST])], {}, ROW[2:]),
        ("Split", [ROW], {"opset": 2, "split": [1, 2], "outputs": 2}, [ROW[:1], ROW[1:]]),
        ("Split", [ROW, f32([3, 0])], {"opset": 1, "outputs": 2}, [ROW, f32([])]),
        ("Split", [ROW], {"num_outputs": 2, "outputs": 2}, [ROW[:2], ROW[2:]]),
        ("Concat", [BOX[:, :1], BOX[:, 1:]], {"opset": 1}, BOX),
        ("Concat", [EMPTY, ROW[None], EMPTY], {"axis": -2}, ROW[None]),
        ("Pad", [ROW], {"opset": 1, "paddings": [1, 0]}, f32([0, 1, 2, 3])),
        ("Pad", [np.float64(ROW)], {"opset": 2, "pads": [-2, 1], "value": 7.0}, np.float64([3, 7])),
        ("Pad", [ROW, i64([-4, 3]), f32(7)], {}, f32([7, 7])),
        ("Pad", [EMPTY, i64([1, 0]), None, np.int32([-2])], {}, f32([[0, 0, 0]])),
        ("Pad", [EMPTY, i64([0, 1, 0, 1])], {"mode": "reflect"}, normal(0, 5)),
        ("Pad", [f32(5), i64([])], {}, f32(5)),
        ("Pad", [np.array(["a"], object), i64([1, 0])], {}, np.array(["", "a"], object)),
        ("CenterCropPad", [ROW, i64([2])], {}, f32([1, 2])),
        ("CenterCropPad", [ROW, i64([6])], {}, f32([0, 1, 2, 3, 0, 0])),
        ("Tile", [BOX, f32(2), f32(1)], {"opset": 1}, np.tile(BOX, (1, 2, 1))),
        ("Tile", [ROW[None], i64([0, 1])], {}, EMPTY),
        ("Tile", [f32(5), i64([])], {}, f32(5)),
    ],
)
def test_cases(op, inputs, options, expected):
    assert_close(run_node(op, *inputs, **options), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Reshape", [BOX, i64([5, -1])], {}, "multiple of 5"),
        ("Reshape", [BOX, i64([-1, -1])], {}, "at most one"),
        ("Reshape", [ROW, i64([3, 0])], {}, "copies an axis"),
        ("Flatten", [BOX], {"axis": 4}, "axis 4 is outside"),
        ("Squeeze", [BOX, i64([0])], {}, "2 ≠ 1"),
        ("Unsqueeze", [ROW, i64([0, -3])], {}, "twice"),
        ("Unsqueeze", [ROW, f32([0.5])], {}, "integer type"),
        ("Transpose", [BOX], {"perm": [0, 1]}, "each of 3 axes"),
        ("Expand", [ROW, i64([2])], {}, "cannot broadcast"),
        ("ConstantOfShape", [i64([-2])], {}, "at least 0"),
        ("Range", [i64(0), i64(1), i64(0)], {}, "must not be 0"),
        ("Slice", [ROW, i64([0]), i64([1]), None, i64([0])], {}, "must not be 0"),
        ("Split", [ROW, i64([1, 1])], {"outputs": 2}, "2 ≠ 3"),
        ("Split", [ROW, i64([4, -1])], {"outputs": 2}, "at least 0"),
        ("Concat", [BOX, BOX[:1]], {"axis": 1}, "2 ≠ 1"),
        ("Pad", [BOX, i64([1, 1])], {}, "number of pads"),
        ("Pad", [ROW, i64([-2, -2])], {}, "at least 0"),
        ("Pad", [ROW, i64([-3, 1])], {"mode": "edge"}, "in mode edge"),
        ("Pad", [ROW, i64([1, 1])], {"mode": "mirror"}, "mode='mirror'"),
        ("Tile", [BOX, i64([2])], {}, "1 ≠ 3"),
        ("Tile", [ROW, i64([-1])], {}, "at least 0"),
        ("DepthToSpace", [BOX[None]], {"blocksize": 2}, "multiple of 4"),
        ("SpaceToDepth", [BOX[None]], {"blocksize": 0}, "blocksize"),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_errors(op, inputs, options, message, optimize):
    proto, feeds = node_model(op, inputs, **options)
    with pytest.raises(interp.Error, match=message):
        interp.load(proto, optimize=optimize).run(feeds)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_is_moved_unchanged(name):
    x, padded = (f32(v).astype(dtype_named(name)) for v in ([[1, 0, 1]], [[0, 1, 0, 1]]))
    assert_close(run_node("Pad", x, i64([0, 1, 0, 0])), padded)
    assert_close(run_node("Transpose", x), x.T)
    assert_close(run_node("Tile", x, i64([2, 2])), np.tile(x, (2, 2)))


@given(st.data(), array_shapes(max_dims=3, min_side=0, max_side=5))
def test_slice_agrees_with_onnx_runtime(data, shape):
    axes = data.draw(st.lists(st.sampled_from(range(-len(shape), 0)), min_size=1, unique=True))
    bounds = st.integers(-7, 7) | st.sampled_from([SMALLEST, LARGEST])
    rows = [data.draw(st.tuples(bounds, bounds, st.integers(-3, 3).filter(bool))) for _ in axes]
    # ONNX Runtime reads the largest end as "to the front" when stepping backwards.
    assume(not any(end == LARGEST and step < 0 for _, end, step in rows))
    starts, ends, steps = i64(rows).T.copy()
    inputs = normal(*shape), starts, ends, i64(axes), steps
    assert_close(run_node("Slice", *inputs), ort_node("Slice", *inputs))


@given(
    st.data(),
    array_shapes(max_dims=3, max_side=4),
    st.sampled_from(["constant", "reflect", "edge", "wrap"]),
)
def test_pad_crops_and_then_pads_as_numpy_does(data, shape, mode):
    x = normal(*shape)
    widths = i64([data.draw(st.tuples(*[st.integers(1 - size, 7)] * 2)) for size in shape])
    crops = zip(np.maximum(-widths, 0), shape, strict=True)
    kept = x[tuple(slice(before, size - after) for (before, after), size in crops)]
    assume(kept.size)
    expected = np.pad(kept, np.maximum(widths, 0), mode)
    assert_close(run_node("Pad", x, widths.T.ravel(), mode=mode), expected)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=4))
def test_tile_agrees_with_numpy(pairs):
    shape, repeats = zip(*pairs, strict=True)
    x = normal(*shape)
    assert_close(run_node("Tile", x, i64(repeats)), np.tile(x, repeats))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode):
    x, options = normal(2, 18, 2, 3), {"blocksize": 3, "mode": mode}
    spread = run_node("DepthToSpace", x, **options)
    assert_close(spread, ort_node("DepthToSpace", x, **options))
    assert_close(run_node("SpaceToDepth", spread, opset=28, **options), x)
