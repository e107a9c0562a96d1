"""ConvTranspose and Resize."""

import numpy as np
import pytest

import interp
from tests.cpu.native import check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.helpers import f32, i64, node_model

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@seeded()
def test_transposed_convolution(seed):
    s = Sketch(seed)
    strides = s.choices([1, 2, 2, 3], k=s.choice([1, 2, 2, 3]))
    kernel = [max(stride + s.choice([-2, -1, 0, 0, 1, 2, stride]), 1) for stride in strides]
    sizes = s.choices([1, 2, 3] if len(kernel) == 3 else [1, 2, 5, 8], k=len(kernel))
    full = [(n - 1) * stride + k for n, stride, k in zip(sizes, strides, kernel, strict=True)]
    padding = s.choice(
        [
            {},
            {"pads": [s.randint(0, (n - 1) // 2) for n in full * 2]},
            {"output_padding": [s.randrange(stride) for stride in strides]},
            {"auto_pad": s.choice(["SAME_UPPER", "SAME_LOWER"])},
            {"output_shape": [s.randint(1, n + 3) for n in full]},
        ]
    )
    group, (channels, filters) = s.choice([1, 1, 2, 3]), s.sizes(2, most=100)
    x = s.operand([s.randint(1, 2), group * channels, *sizes], fixed="output_shape" in padding)
    w = s.weights([group * channels, filters, *kernel], fixed=True)
    bias = s.weights([group * filters])
    y = s.node(
        "ConvTranspose", x, w, s.choice([None, bias]), group=group, strides=strides, **padding
    )
    shape = list(interp.load(s.model(y)).infer_shapes(s.feeds)[y].shape)
    s.check(s.epilogue(y, s.choice([shape, [shape[1]] + [1] * len(sizes)])))


def test_a_transposed_convolution_of_a_signal_is_one_step():
    body = """t = Transpose <perm = [0, 2, 1]> (x)
        c = ConvTranspose <strides = [4], pads = [2, 2]> (t, w); r = Relu(c)
        y = ReduceMax <keepdims = 0> (r, axes)"""
    proto = text_model("float[1, n, 16] x", body, w=quarters(16, 8, 8), axes=[2])
    _, kernels = check(proto, {"x": quarters(1, 9, 16)}, {"x": quarters(1, 30, 16)})
    assert kernels[:2] == ["conv", "reduceacross"]


def test_an_infinity_reaches_only_the_outputs_under_its_taps():
    x, w = f32([[[1, np.inf, 1, 1]]]), f32([[[1, 2, 3]]])
    (y,), _ = check(*node_model("ConvTranspose", [x, w], constants=[1], strides=[2]))
    assert np.isfinite(y).sum() == y.size - 3


@seeded(1.5)
def test_resize(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 4), most=1500)
    axes = s.sample(range(len(shape)), s.randint(1, min(len(shape), 3)))
    factors = s.choices(s.choice([[1, 2, 3], [0.3, 0.5, 1, 1.5, 2, 2.5]]), k=len(axes))
    factors = [f if f * shape[axis] >= 1 else 1 for axis, f in zip(axes, factors, strict=True)]
    attributes = {
        "axes": axes,
        "mode": s.choice(["nearest", "nearest", "linear", "linear", "cubic"]),
        "coordinate_transformation_mode": s.choice([*TRANSFORMS, "asymmetric"]),
        "nearest_mode": s.choice(ROUNDINGS),
        "exclude_outside": s.choice([0, 1]),
    }
    if s.random() < 0.5:
        steering = [f32(factors)]
    else:
        steering = [None, i64([f * shape[axis] for axis, f in zip(axes, factors, strict=True)])]
        attributes["keep_aspect_ratio_policy"] = s.choice(["stretch", "stretch", "not_smaller"])
    s.check(s.node("Resize", s.operand(shape), None, *steering, **attributes), atol=1e-5)


@pytest.mark.parametrize(("mode", "kernel"), [("nearest", "formula"), ("linear", "resample")])
def test_a_whole_upscale_is_a_copy_only_for_the_nearest(mode, kernel):
    body = f'y = Resize <mode = "{mode}"> (x, , scales)'
    proto = text_model("float[1, h, w, 8] x", body, scales=f32([1, 2, 2, 1]))
    _, kernels = check(proto, {"x": quarters(1, 3, 5, 8)}, {"x": quarters(1, 7, 2, 8)})
    assert set(kernels) == {kernel}


def test_one_plan_resizes_to_sizes_that_follow_another_input():
    body = 'sizes = Shape(like); y = Resize <mode = "linear"> (x, , , sizes)'
    proto = text_model("float[a, b] x, float[c, d] like", body)
    runs = [{"x": quarters(4, 6), "like": quarters(*like)} for like in ((8, 9), (2, 3), (4, 12))]
    check(proto, *runs, {"x": f32([[1, np.inf], [2, 3]]), "like": quarters(2, 2)})
