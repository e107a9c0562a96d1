"""Pools with windows, global ones and adaptive ones."""

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, case, legacy, normal

IMAGE, OTHER = normal(-1, 2, -7, -6), normal(2, 2, 8, 9)
FIXED, VOLUME = normal(-1, 2, 7, 6), normal(-1, 1, -5, -4, -6)
PADDINGS = [0, 1, [1, 0], [0, 1, 1, 0], "SAME", "VALID"]


def both(x, *window, rank=2, **options):
    greatest, mean = getattr(F, f"max_pool{rank}d"), getattr(F, f"avg_pool{rank}d")
    means = [mean(x, *window, exclusive=exclusive, **options) for exclusive in (True, False)]
    return [greatest(x, *window, **options), *means]


def adaptive(x, sizes, rank=2):
    pools = [getattr(F, f"adaptive_{kind}_pool{rank}d") for kind in ("avg", "max")]
    return [pool(x, size) for pool in pools for size in sizes]


def pool2d(x, pooling_type, **attributes):
    return legacy("pool2d", {"X": x}, pooling_type=pooling_type, **attributes)


CASES = {
    "paddings": case(lambda x: [both(x, 3, 2, p) for p in PADDINGS], IMAGE, also=[[OTHER]]),
    "ceil_mode": case(
        lambda x: [both(x, 3, 2, p, ceil_mode=True) for p in (0, 1, [0, 1, 1, 0], "SAME")],
        IMAGE,
        also=[[OTHER]],
    ),
    "ceil_mode_fixed": case(lambda x: both(x, [3, 2], 2, [1, 0], ceil_mode=True), FIXED),
    "ceil_mode_past_the_end": case(
        lambda x: both(x, 2, 2, 1, ceil_mode=True)[::2], IMAGE, also=[[OTHER]]
    ),
    "window_beyond_the_input": case(
        lambda x: both(x, [3, 2], [3, 2]), normal(-1, 2, -2, -6), also=[[OTHER]]
    ),
    "same_with_gaps": case(
        lambda x: [
            both(x, 2, s, "SAME", ceil_mode=ceil)[::2] for s in (1, 3) for ceil in (False, True)
        ],
        IMAGE,
        also=[[OTHER]],
    ),
    "float64": case(lambda x: both(x, 3, 2, 1), normal(-1, 1, -5, -4, dtype="float64")),
    "channels_last": case(
        lambda x: [
            both(x, 3, 2, 1, data_format="NHWC"),
            F.adaptive_avg_pool2d(x, [3, 2], "NHWC"),
            F.adaptive_avg_pool2d(x, 1, "NHWC"),
        ],
        normal(-1, -7, -6, 2),
    ),
    "one_axis": case(lambda x: both(x, 3, 2, 1, rank=1), normal(-1, 2, -9)),
    "volume": case(
        lambda x: [both(x, 2, 2, 0, rank=3, ceil_mode=True), both(x, 3, 2, "SAME", rank=3)], VOLUME
    ),
    "divisor": case(lambda x: F.avg_pool2d(x, 2, divisor_override=3), IMAGE),
    "global_mean": pool2d(IMAGE, "avg", ksize=[2, 2], paddings=[1, 1], global_pooling=True),
    "global_max": pool2d(IMAGE, "max", ksize=[2, 2], global_pooling=True),
    "adaptive_max": pool2d(
        IMAGE, "max", ksize=[3, 4], adaptive=True, options={"refused": "adaptive"}
    ),
    "adaptive_even": case(lambda x: adaptive(x, [1, [7, 3], [1, 2]]), FIXED),
    "adaptive_uneven": case(lambda x: adaptive(x, [3, [5, 4], [9, 2]]), FIXED),
    "adaptive_symbolic": case(lambda x: adaptive(x, [1, 2, [3, 8]]), IMAGE, also=[[OTHER]]),
    "adaptive_volume": case(lambda x: adaptive(x, [[2, 3, 4]], rank=3), VOLUME),
    "adaptive_size_tensor": case(
        lambda x, y: F.adaptive_avg_pool2d(x, [paddle.shape(y)[0:1], 2]), IMAGE, normal(-3)
    ),
    "indices": case(
        lambda x: [
            F.max_pool2d(x, 3, 2, 1, return_mask=True),
            F.max_pool2d(x, 2, 2, return_mask=True, ceil_mode=True),
        ],
        IMAGE,
        also=[[OTHER]],
    ),
    "indices_past_the_end": case(
        lambda x: F.max_pool2d(x, 2, 2, 1, return_mask=True, ceil_mode=True),
        IMAGE,
        only=NEW,
        refused="ceil_mode",
    ),
    "indices_volume": case(lambda x: F.max_pool3d(x, 2, 2, return_mask=True), VOLUME),
    "indices_adaptive": case(
        lambda x: F.adaptive_max_pool2d(x, [3, 4], return_mask=True), IMAGE, also=[[OTHER]]
    ),
    "indices_global": legacy(
        "max_pool2d_with_index", {"X": IMAGE}, "Out Mask", ksize=[2, 2], global_pooling=True
    ),
}
