"""Reading an image at computed positions."""

from itertools import product

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, OLD, case, given, legacy, normal, uniform

IMAGE, GRID = normal(-2, 2, -4, -5), uniform(-1.6, 1.6, -2, -3, -2, 2)
BOXES = given([[0, 0, 7, 5], [2.5, 1, 3, 1.5], [-3, 2, 14, 11], [1, 3, 9, 7.5]], free=[0])
VOLUME, POINTS = normal(1, 1, 3, 4, 3), uniform(-1.4, 1.4, 1, 2, 2, 2, 3)
COUNTS = given([1, 3], "int32", free=[0])


def sampled(x, grid):
    options = product(["bilinear", "nearest"], ["zeros", "border", "reflection"], [True, False])
    return [F.grid_sample(x, grid, *option) for option in options]


def aligned(x, boxes, counts):
    return [
        paddle.vision.ops.roi_align(x, boxes, counts, (2, 3), 0.5, ratio, align)
        for ratio, align in product([-1, 2], [True, False])
    ]


CASES = {
    "grid_sample": case(sampled, IMAGE, GRID),
    "grid_sample_ties": case(
        lambda x, grid: F.grid_sample(x, grid, "nearest"),
        normal(1, 1, 5, 5),
        given([[[[-0.75, -0.25], [0.25, 0.75], [-1.25, 0.0], [1.25, 0.0]]]]),
    ),
    "grid_sample_volume": case(sampled, VOLUME, POINTS, only=NEW),
    # Paddle 2 looks for the nearest element of a volume in the wrong place.
    "grid_sample_volume_linear": case(
        lambda *inputs: sampled(*inputs)[:6], VOLUME, POINTS, only=OLD
    ),
    "affine_grid": case(
        lambda theta: [F.affine_grid(theta, [2, 1, 3, 4], align) for align in (True, False)],
        normal(-2, 2, 3),
    ),
    "affine_grid_size_tensor": case(F.affine_grid, normal(-2, 2, 3), given([2, 1, 3, 2], "int32")),
    "roi_align_by_lod": legacy(
        "roi_align",
        {"X": IMAGE, "ROIs": BOXES._replace(lod=[[0, 3, 4]])},
        pooled_height=2,
        pooled_width=2,
    ),
    "roi_align": case(aligned, IMAGE, BOXES, COUNTS, also=[[IMAGE, BOXES, given([0, 4], "int32")]]),
}
