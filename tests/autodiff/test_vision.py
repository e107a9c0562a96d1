import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.ops.vision import resize
from tests.autodiff.node_checks import FEW, check_gradient_model, check_node, gradients_of
from tests.helpers import assert_close, f32, i64, node_model, normal

IMAGE, GRID = normal(2, 2, 4, 5), normal(2, 3, 2, 2)
MODES = ["nearest", "linear", "cubic"]
BOXES, OWNERS = (
    f32([[0.3, 0.6, 3.9, 2.7], [-2.2, 1.1, 7.4, 1.8], [2.1, 2.3, 1.2, 3.4]]),
    i64([1, 0, 1]),
)
REGIONS = f32([[1, 0, 0, 4, 3], [0, -3, 1, 2.5, 9], [1, 7, 7, 8, 8]])
BINS = {"output_height": 2, "output_width": 3}
RESAMPLINGS = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(MODES),
        "antialias": st.integers(0, 1),
        "exclude_outside": st.integers(0, 1),
        "nearest_mode": st.sampled_from(["round_prefer_floor", "floor", "ceil"]),
        "coordinate_transformation_mode": st.sampled_from(
            [
                "half_pixel",
                "half_pixel_symmetric",
                "pytorch_half_pixel",
                "align_corners",
                "asymmetric",
                "tf_crop_and_resize",
            ]
        ),
    }
)
CROP = f32([0.2, -0.25, 0.9, 1.5])


@FEW
@given(RESAMPLINGS, st.lists(st.sampled_from([0.5, 0.7, 1, 1.5, 2, 3]), min_size=2, max_size=2))
def test_resize_by_scales(attributes, scales):
    options = attributes | {"axes": [3, 2], "extrapolation_value": 2.0}
    check_node("Resize", IMAGE, CROP, f32(scales), constants=[1, 2], **options)


@FEW
@given(
    RESAMPLINGS,
    st.lists(st.integers(2, 10), min_size=2, max_size=2),
    st.sampled_from(["stretch", "not_larger", "not_smaller"]),
)
def test_resize_to_sizes(attributes, sizes, policy):
    options = attributes | {"axes": [2, 3], "keep_aspect_ratio_policy": policy}
    check_node("Resize", IMAGE, CROP, None, i64(sizes), constants=[1], **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("longest", [1, 1024])
def test_resize_by_scales_that_the_run_gives(monkeypatch, mode, longest):
    monkeypatch.setattr(resize, "_MAX_PROBED", longest)
    inputs = IMAGE, None, f32([1, 1, 2, 0.6])
    (expected,) = gradients_of("Resize", *inputs, constants=[2], mode=mode)
    for constants in ([], [2]):
        proto, feeds = node_model("Resize", inputs, symbolic=True, constants=constants, mode=mode)
        found = interp.load(proto).backward(feeds, {"y0": np.ones((2, 2, 8, 3), "f")}, ["x0"])
        assert_close(found["x0"], expected)


def test_a_filter_has_no_gradient_for_its_scales():
    with pytest.raises(interp.UnsupportedError, match="Resize has no gradient for its input 2"):
        gradients_of("Resize", IMAGE, None, f32([1, 1, 2, 2]), mode="linear")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("align_corners", "sizes"), [(0, (4, 5)), (1, (3, 1, 2))])
def test_grid_sample(mode, padding_mode, align_corners, sizes):
    x, grid = normal(2, 2, *sizes), normal(2, *[2] * len(sizes), len(sizes), seed=1) * 1.5
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_node("GridSample", x, grid, **options)


def test_a_point_on_a_pixel_takes_the_slope_to_its_right():
    x, grid = f32([[[0, 1, 5]]]), f32([[[0], [np.nan], [np.inf]]])
    dx, dgrid = gradients_of("GridSample", x, grid, align_corners=1)
    assert_close([dx, dgrid], [f32([[[0, 1, 0]]]), f32([[[4], [0], [0]]])])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("sizes", [(3, 4), (2, 1, 3)])
def test_affine_grid(align_corners, sizes):
    theta = normal(2, len(sizes), len(sizes) + 1)
    check_node("AffineGrid", theta, i64([2, 3, *sizes]), align_corners=align_corners)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("origin", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, sampling_ratio, origin):
    options = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": 0.9}
    options |= BINS | {"coordinate_transformation_mode": origin}
    check_node("RoiAlign", IMAGE, BOXES, OWNERS, **options)


@pytest.mark.parametrize("owner", [-1, 2])
def test_roi_align_refuses_an_image_that_is_not_there(owner):
    proto, feeds = node_model("RoiAlign", [IMAGE, BOXES[:1], i64([owner])])
    with pytest.raises(interp.InputError, match="is outside"):
        interp.load(proto).backward(feeds, {"y0": normal(1, 2, 1, 1)}, ["x0"])


@pytest.mark.parametrize(("bins", "scale"), [([2, 2], 1.0), ([3, 1], 0.7)])
def test_max_roi_pool(bins, scale):
    options = {"pooled_shape": bins, "spatial_scale": scale}
    check_node("MaxRoiPool", IMAGE, REGIONS, constants=[1], **options)


def test_max_roi_pool_chooses_the_first_of_equals_and_its_regions_are_steps():
    dx, drois = gradients_of(
        "MaxRoiPool", f32([[[[0, 1], [1, 1]]]]), f32([[0, 0, 0, 1, 1]]), pooled_shape=[1, 1]
    )
    assert_close([dx, drois], [f32([[[[0, 1], [0, 0]]]]), f32([[0] * 5])])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Resize", [IMAGE, None, f32([1, 1, 2, 3])], {"constants": [2]}),
        ("Resize", [IMAGE, None, f32([1, 1, 2, 0.5])], {"constants": [2], "mode": "linear"}),
        ("Resize", [IMAGE, None, None, i64([2, 2, 7, 3])], {"constants": [3], "mode": "cubic"}),
        ("GridSample", [IMAGE, GRID], {}),
        ("AffineGrid", [normal(2, 2, 3), i64([2, 1, 3, 4])], {"constants": [1]}),
        ("RoiAlign", [IMAGE, BOXES, OWNERS], BINS),
        ("MaxRoiPool", [IMAGE, REGIONS], {"constants": [1], "pooled_shape": [2, 2]}),
    ],
)
def test_gradients_are_differentiable_and_savable(tmp_path, op, inputs, attributes):
    check_gradient_model(tmp_path, op, *inputs, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("GridSample", [IMAGE[:, :, :0], GRID], {}),
        ("GridSample", [IMAGE, GRID[:, :0]], {}),
        ("Resize", [IMAGE, None, None, i64([2, 2, 0, 3])], {}),
        ("RoiAlign", [IMAGE, BOXES[:0], OWNERS[:0]], {}),
        ("MaxRoiPool", [IMAGE, REGIONS[:0]], {"pooled_shape": [2, 2]}),
    ],
)
def test_empty_tensors(op, inputs, attributes):
    found = gradients_of(op, *inputs, **attributes)
    assert_close(found, [np.zeros_like(x) for x in inputs[: len(found)]])
