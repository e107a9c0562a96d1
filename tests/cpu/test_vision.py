"""RoiAlign and NonMaxSuppression."""

import numpy as np
import pytest

import interp
from tests.cpu.native import Native, check
from tests.cpu.sketch import Sketch, seeded
from tests.helpers import f32, i64, node_model, normal


@seeded()
def test_roi_align(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    batch, regions, sizes = s.randint(1, 3), s.randint(1, 6), s.choices([1, 2, 5, 12], k=2)
    x = s.operand([batch, *s.sizes(1), *sizes])
    corners = rng.uniform(-4, 16, (regions, 4)) * s.choice([0.3, 1, 1, 50])
    corners = s.input(f32(corners.round() if s.random() < 0.5 else corners))
    images = s.input(rng.integers(0, batch, regions, s.choice([np.int32, np.int64])))
    attributes = {
        "mode": s.choice(["avg", "max"]),
        "coordinate_transformation_mode": s.choice(["half_pixel", "output_half_pixel"]),
        "output_height": s.randint(1, 4),
        "output_width": s.randint(1, 4),
        "sampling_ratio": s.choice([0, 0, 1, 2, 3]),
        "spatial_scale": s.choice([1.0, 0.5, 0.3]),
    }
    assert "roi_align" in s.check(s.node("RoiAlign", x, corners, images, **attributes))


@pytest.mark.parametrize(
    ("corner", "image", "message"),
    [
        (1, 2, r"index 2 is outside \[0, 1\]"),
        (1, -1, "index -1 is outside"),
        (1, -(2**63), "batch index"),
        (np.nan, 0, "far from any image"),
        (-1e30, 0, "far from any image"),
    ],
)
def test_regions_are_checked(corner, image, message):
    inputs = normal(2, 3, 4, 4), f32([[0, 0, 1, 1], [0, 0, 1, corner]]), i64([0, image])
    proto, feeds = node_model("RoiAlign", inputs)
    with pytest.raises(interp.InputError, match=message):
        Native(proto)(feeds)


@seeded()
def test_nms(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    images, classes, count = (
        s.choice([0, 1, 1, 2, 3]),
        s.randint(1, 3),
        s.choice([0, 1, 5, 40, 150]),
    )
    odd = [np.nan, np.inf, -np.inf, -0.0]
    boxes = rng.choice([*range(6)] * 30 + odd, (images, count, 4))
    scores = rng.choice([*np.linspace(-1, 1, 21), *odd], (images, classes, count))
    dtype = s.choice([np.float32] * 4 + [np.float16, np.float64])
    limit, overlap = i64(s.choice([-1, 0, 1, 4, 4, 2**62, 2**62])), f32(s.choice([0, 0.2, 0.5, 1]))
    inputs = boxes.astype(dtype), scores.astype(dtype), limit, overlap, s.choice([None, f32(0.1)])
    check(*node_model("NonMaxSuppression", inputs, center_point_box=s.choice([0, 1])))
