"""The interpolations, in their first and second versions."""

from itertools import product

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, case, given, legacy, normal

IMAGE, LARGER = normal(-1, 2, -4, -5), normal(2, 2, 7, 3)
SHAPES = {"linear": (-1, 2, -5), "trilinear": (-1, 1, -3, -4, -3)}
ALIGNMENTS = {
    "half_pixel": {"align_corners": False, "align_mode": 0},
    "asymmetric": {"align_corners": False, "align_mode": 1},
    "corners": {"align_corners": True, "align_mode": 0},
}


def resized(mode, x, **options):
    """Larger, smaller, to one element and to the same size, by sizes and by scales."""
    rank = len(x.shape) - 2
    layout = {1: "NCW", 2: "NCHW", 3: "NCDHW"}[rank]
    options = {"mode": mode, "data_format": layout} | options
    sizes = [[7, 3, 4], [1, 5, 1]]
    scales = [[1.7, 0.6, 1.3], [1.1] * 3, [0.4, 2.0, 0.5]]
    return [F.interpolate(x, size=size[:rank], **options) for size in sizes] + [
        F.interpolate(x, scale_factor=scale[:rank], **options) for scale in scales
    ]


def by_mode(mode, options):
    also = [] if mode in SHAPES else [[LARGER]]
    x = normal(*SHAPES[mode]) if mode in SHAPES else IMAGE
    return case(lambda x: resized(mode, x, **options), x, also=also)


def first_version(mode, options, **target):
    x = normal(*SHAPES[mode]) if mode in SHAPES else IMAGE
    return legacy(f"{mode}_interp", {"X": x}, interp_method=mode, **options, **target)


MODES = ["linear", "bilinear", "bicubic", "trilinear"]
CASES = {
    f"{mode}_{name}": by_mode(mode, options)
    for mode, (name, options) in product(MODES, ALIGNMENTS.items())
}
CASES |= {
    f"v1_{mode}_{name}": first_version(mode, options, scale=1.7)
    for mode, (name, options) in product([*MODES, "nearest"], ALIGNMENTS.items())
}
CASES |= {
    "nearest": by_mode("nearest", {}),
    "nearest_doubled": case(lambda x: F.interpolate(x, scale_factor=2), IMAGE, also=[[LARGER]]),
    "nearest_float32_positions": case(
        lambda x: (
            [F.interpolate(x, [1, width]) for width in range(2, 130, 4)]
            + [F.interpolate(x, scale_factor=[1, scale / 10]) for scale in range(1, 30)]
        ),
        given([[[range(14)]]], "float32", free=[3]),
        also=[[given([[[range(width)]]], "float32")] for width in (10, 26, 90)],
    ),
    "sizes_in_rounded_arithmetic": case(
        lambda x: [F.interpolate(x, scale_factor=[1, s], mode="bilinear") for s in (0.7, 1.3, 2.3)],
        normal(1, 1, 1, -90),
        also=[[normal(1, 1, 1, 10)], [normal(1, 1, 1, 50)]],
        atol=1e-4,
    ),
    "nearest_halved": case(lambda x: F.interpolate(x, scale_factor=0.5), IMAGE, also=[[LARGER]]),
    "nearest_3d": case(lambda x: resized("nearest", x), normal(-1, 1, -3, -4, -3)),
    "nearest_corners": legacy(
        "nearest_interp_v2",
        {"X": IMAGE},
        interp_method="nearest",
        align_corners=True,
        out_h=7,
        out_w=9,
    ),
    "v1_sizes": first_version("bilinear", ALIGNMENTS["half_pixel"], out_h=3, out_w=8),
    "v1_scale_tensor": legacy("bilinear_interp", {"X": IMAGE, "Scale": given([1.5])}),
    "channels_last": case(
        lambda x: [resized(mode, x, data_format="NHWC") for mode in ("nearest", "bilinear")],
        normal(-1, -4, -5, 2),
    ),
    "fixed_shape": case(lambda x: resized("bilinear", x), normal(1, 2, 4, 5)),
    "size_tensor": case(
        lambda x, size: F.interpolate(x, size, mode="bilinear"), IMAGE, given([6, 3], "int32")
    ),
    "size_list": case(
        lambda x, h: F.interpolate(x, [h, 7], mode="bilinear"), IMAGE, given([6], "int32")
    ),
    "size_of_another": case(
        lambda x, y: F.interpolate(x, paddle.shape(y)[2:], mode="bilinear"),
        IMAGE,
        normal(-1, 1, -6, -7),
    ),
    "scale_tensor": case(
        lambda x, scale: F.interpolate(x, scale_factor=scale, mode="bilinear"),
        IMAGE,
        given([1.5, 0.7]),
    ),
    "one_scale_tensor": case(
        lambda x, scale: F.interpolate(x, scale_factor=scale), IMAGE, given([2.5])
    ),
    "float64": case(lambda x: resized("bilinear", x), normal(-1, 1, -4, -5, dtype="float64")),
    "antialias": case(
        lambda x: [
            F.interpolate(x, [3, 4], mode=mode, antialias=True) for mode in ("bilinear", "bicubic")
        ],
        normal(-1, 1, -8, -9),
        only=NEW,
    ),
}
