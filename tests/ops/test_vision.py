import io
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import interp
from interp.ops.vision.resampling import scaled_size
from tests.helpers import (
    assert_close,
    f32,
    i64,
    node_model,
    normal,
    ort_node,
    reference_node,
    run_node,
)

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
RAMP = f32(range(20))
IMAGE = normal(2, 3, 6, 8)
NOTHING = f32([])


def pair(values):
    return st.tuples(values, values)


def assert_like(oracle, op, *inputs, **options):
    assert_close(run_node(op, *inputs, **options), oracle(op, *inputs, **options))


@st.composite
def filters(draw):
    return {
        "mode": draw(st.sampled_from(["linear", "cubic"])),
        "antialias": draw(st.booleans()),
        "exclude_outside": draw(st.booleans()),
        "cubic_coeff_a": draw(st.sampled_from([-0.75, -0.5])),
    }


@given(
    pair(st.integers(2, 9)),
    filters(),
    # With half_pixel_symmetric, rounding makes the reference pick a neighbour of the centre.
    st.sampled_from([name for name in TRANSFORMS if name != "half_pixel_symmetric"]),
    st.sampled_from(["stretch", "not_larger", "not_smaller"]),
)
def test_resize_to_sizes_agrees_with_the_reference(sizes, options, transform, policy):
    options |= {"coordinate_transformation_mode": transform, "keep_aspect_ratio_policy": policy}
    inputs = normal(2, 5, 4), None, None, i64(sizes)
    assert_like(reference_node, "Resize", *inputs, axes=[2, 1], **options)


@given(
    pair(st.sampled_from([0.3, 0.5, 0.6, 0.7, 1, 1.3, 1.5, 2, 7 / 3])),
    st.sampled_from(["linear", "cubic"]),
    st.sampled_from(TRANSFORMS),
)
def test_resize_by_scales_agrees_with_onnx_runtime(scales, mode, transform):
    options = {"mode": mode, "coordinate_transformation_mode": transform}
    assert_like(ort_node, "Resize", normal(1, 2, 10, 6), None, f32([1, 1, *scales]), **options)


@given(
    pair(st.sampled_from([0.25, 0.5, 1, 2, 4])),
    st.sampled_from(ROUNDINGS),
    st.sampled_from([*TRANSFORMS, "tf_half_pixel_for_nn"]),
)
def test_nearest_agrees_with_onnx_runtime_where_floats_are_exact(scales, rounding, transform):
    options = {"nearest_mode": rounding, "coordinate_transformation_mode": transform}
    assert_like(ort_node, "Resize", normal(1, 2, 4, 8), None, f32([1, 1, *scales]), **options)


@given(st.integers(1, 60), st.integers(1, 60))
def test_nearest_rounds_as_integer_arithmetic_does(size, length):
    y = run_node("Resize", np.arange(size), None, None, i64([length]), nearest_mode=ROUNDINGS[1])
    assert_close(y, (2 * np.arange(length) + 1) * size // (2 * length))


@given(
    st.lists(st.integers(-2, 10), min_size=4, max_size=4),
    pair(st.sampled_from([1, 2, 3, 5])),
    st.sampled_from(["nearest", "linear", "cubic"]),
)
def test_crop_and_resize_agrees_with_the_reference(eighths, sizes, mode):
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    inputs = normal(4, 6), f32(eighths) / 8, None, i64(sizes)
    assert_like(reference_node, "Resize", *inputs, mode=mode, **options)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("round_prefer_ceil", [1, 5, 8, 11, 15, 18]), ("round_prefer_floor", [1, 4, 8, 11, 14, 18])],
)
@pytest.mark.parametrize("target", [(None, i64([6])), (f32([0.3]),)])
def test_resize_rounds_ties_exactly(rounding, expected, target):
    assert_close(run_node("Resize", RAMP, None, *target, nearest_mode=rounding), f32(expected))


def test_scaled_sizes_are_those_of_a_float32_product():
    sizes = np.arange(200)
    for scale in f32([*np.arange(1, 40) / 10, *np.arange(1, 40) / 41, np.pi]):
        expected = i64(f32(sizes) * scale).tolist()
        assert [scaled_size(size, float(scale)) for size in sizes.tolist()] == expected


@pytest.mark.parametrize(
    ("inputs", "attributes", "expected"),
    [
        ([f32([1, 2, 0.5, 0.7])], {}, ["x0_0", "2*x0_1", "x0_2//2", "(7*x0_3)//10"]),
        ([None, i64([5])], {"axes": [-1]}, ["x0_0", "x0_1", "x0_2", "5"]),
    ],
)
def test_resized_sizes_stay_symbolic(inputs, attributes, expected):
    options = attributes | {"symbolic": True, "constants": [2, 3]}
    proto, _ = node_model("Resize", [IMAGE, None, *inputs], **options)
    assert list(map(str, interp.load(proto).infer_shapes()["y0"].shape)) == expected


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Upsample", [], {"opset": 7, "scales": [1.0, 1.0, 1.5, 2.0]}),
        ("Upsample", [f32([1, 1, 2.5, 2])], {"opset": 9}),
        ("Resize", [f32([1, 1, 0.6, 1.5])], {"opset": 10}),
        ("Resize", [NOTHING, f32([1, 1, 0.5, 2])], {"opset": 11}),
        ("Resize", [NOTHING, NOTHING, i64([2, 3, 3, 16])], {"opset": 11}),
    ],
)
def test_older_resizing(op, inputs, options, mode):
    assert_like(ort_node, op, IMAGE, *inputs, mode=mode, **options)


def test_the_first_upsample():
    y = run_node("Upsample", IMAGE, opset=1, height_scale=2.0, width_scale=3.0, mode="bilinear")
    assert_close(y, ort_node("Upsample", IMAGE, f32([1, 1, 2, 3]), opset=9, mode="linear"))


@pytest.mark.parametrize(
    ("x", "mode", "expected"),
    [
        (np.array(["a", "b"], object), "nearest", ["a", "a", "b", "b"]),
        (np.array([True, False]), "nearest", [True, True, False, False]),
        (i64([2**62 + 1, 0]), "nearest", [2**62 + 1, 2**62 + 1, 0, 0]),
        (np.array([0, 3], np.int32), "linear", [0, 1, 2, 3]),
        (np.array([0, 255], np.uint8), "cubic", [0, 58, 197, 255]),
        (np.array([0, 4j], np.complex64), "linear", [0, 1j, 3j, 4j]),
        (np.array([0, 4], np.float16), "linear", [0, 1, 3, 4]),
        (NOTHING, "cubic", []),
    ],
)
def test_resize_keeps_the_dtype(x, mode, expected):
    assert_close(run_node("Resize", x, None, f32([2]), mode=mode), np.array(expected, x.dtype))


def test_resize_to_nothing():
    options = {"mode": "linear", "antialias": 1}
    assert_close(run_node("Resize", RAMP, None, None, i64([0]), **options), NOTHING)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("opset", "mode", "sizes"),
    [(16, "bilinear", (3, 4)), (16, "bicubic", (3, 4)), (20, "nearest", (2, 3, 4))],
)
def test_grid_sample_agrees_with_onnx_runtime(opset, mode, sizes, padding_mode, align_corners):
    x, grid = normal(2, 3, *sizes), 2 * normal(2, *sizes[::-1], len(sizes))
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_like(ort_node, "GridSample", x, grid, opset=opset, **options)


@pytest.mark.parametrize(
    ("x", "points", "mode", "expected"),
    [
        (f32([np.inf, 1]), [-9, np.nan, np.inf, 1], "linear", [0, 0, 0, 0.5]),
        (np.array([0, 3], np.uint8), [0, 0.5], "linear", [1, 3]),
        (np.array(["a", "b"], object), [-0.5, 0.5, 2], "nearest", ["a", "b", ""]),
        (NOTHING, [0], "cubic", [0]),
    ],
)
def test_grid_sample_along_a_line(x, points, mode, expected):
    y = run_node("GridSample", x[None, None], f32(points)[None, :, None], mode=mode)
    assert_close(y, np.array([[expected]], x.dtype))


@pytest.mark.parametrize("align_corners", [0, 1])
def test_the_identity_grid_samples_the_image_itself(align_corners):
    x, theta = normal(1, 2, 3, 1, 4), f32(np.eye(3, 4)[None])
    grid = run_node("AffineGrid", theta, i64(x.shape), align_corners=align_corners)
    assert_close(run_node("GridSample", x, grid, align_corners=align_corners), x)


ROIS = f32([[0, 0, 7, 5], [1.3, 2.2, 4.9, 3.1], [-4, -3, 20, 9], [3, 3, 3, 3], [30, 30, 40, 40]])
ROI_IMAGES = i64([0, 1, 1, 0, 1])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align_agrees_with_onnx_runtime(opset, sampling_ratio, mode):
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.75, "opset": opset}
    options |= {"mode": mode, "sampling_ratio": sampling_ratio}
    assert_like(ort_node, "RoiAlign", IMAGE, ROIS, ROI_IMAGES, **options)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_max_roi_pool_agrees_with_onnx_runtime(scale):
    rois = f32(np.column_stack([ROI_IMAGES, ROIS]))
    options = {"pooled_shape": [2, 3], "spatial_scale": scale, "opset": 21}
    assert_like(ort_node, "MaxRoiPool", IMAGE, rois, **options)


def test_no_regions():
    assert run_node("RoiAlign", IMAGE, ROIS[:0], ROI_IMAGES[:0]).shape == (0, 3, 1, 1)


@given(st.integers(0, 30), st.integers(0, 12), st.integers(0, 4), st.integers(0, 1))
def test_suppression_agrees_with_onnx_runtime(count, limit, quarters, centred):
    boxes, tied_scores = abs(normal(2, count, 4)), np.round(normal(2, 3, count))
    inputs = boxes, tied_scores, i64([limit]), f32([quarters / 4]), f32([-1])
    assert_like(ort_node, "NonMaxSuppression", *inputs, center_point_box=centred)


def test_suppression_keeps_nothing_by_default_and_all_empty_boxes():
    inputs = np.zeros((1, 2, 4), np.float32), f32([[[1, 2]]])
    assert run_node("NonMaxSuppression", *inputs).shape == (0, 3)
    assert_close(run_node("NonMaxSuppression", *inputs, i64(5)), i64([[0, 0, 1], [0, 0, 0]]))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize(
    ("pixels", "pixel_format", "expected"),
    [
        (np.uint8([[[1, 2, 3, 255]]]), "BGR", [3, 2, 1]),
        (np.uint8([[7]]), "RGB", [7, 7, 7]),
        (np.uint16([[0x8000]]), "Grayscale", [128]),
    ],
)
def test_decoding_converts_the_pixel_format(pixels, pixel_format, expected):
    y = run_node("ImageDecoder", png(pixels), pixel_format=pixel_format)
    assert_close(y, np.uint8([[expected]]))


@pytest.mark.parametrize("length", [0, 5, 45])
def test_a_truncated_image_is_empty(length):
    assert run_node("ImageDecoder", png(np.eye(30, dtype=np.uint8))[:length]).shape == (0, 0, 3)


def test_decoding_without_pillow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(interp.UnsupportedError, match=r"needs an extra.*\.\[images\]"):
        run_node("ImageDecoder", np.uint8([0]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Resize", [RAMP], {}, "neither"),
        ("Resize", [RAMP, None, f32([2]), i64([2])], {}, "both"),
        ("Resize", [RAMP, None, f32([2, 2])], {}, "shape of scales"),
        ("Resize", [RAMP, None, f32([np.nan])], {}, "positive and finite"),
        ("Resize", [RAMP, None, f32([1e30])], {}, "Resize"),
        ("Resize", [RAMP, None, None, i64([-1])], {}, "at least 0"),
        ("Resize", [NOTHING, None, None, i64([2])], {}, "an axis that is resized"),
        ("Resize", [RAMP > 0, None, f32([2])], {"mode": "linear"}, "numeric"),
        ("Upsample", [RAMP, f32([2])], {"mode": "area", "opset": 9}, "area"),
        ("GridSample", [IMAGE, normal(2, 1, 1, 3)], {}, "the grid"),
        ("AffineGrid", [normal(1, 2, 3), i64([2, 1, 4, 4])], {}, "batch sizes"),
        ("RoiAlign", [IMAGE, ROIS, ROI_IMAGES + 1], {}, "batch index 2"),
        ("RoiAlign", [IMAGE, ROIS * 1e30, ROI_IMAGES], {}, "far from any image"),
        ("MaxRoiPool", [IMAGE, normal(1, 5)], {"pooled_shape": [2]}, "pooled height"),
        ("NonMaxSuppression", [ROIS[None], normal(1, 1, 4)], {}, "boxes"),
        ("NonMaxSuppression", [ROIS[None], normal(1, 1, 5), i64(1), f32(2)], {}, "iou_threshold"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **attributes)
