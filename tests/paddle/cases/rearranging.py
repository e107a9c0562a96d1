"""Repeating, reversing and shuffling elements."""

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import case, given, legacy, normal

CUBE, COLUMN = normal(-2, 3, -4), normal(-2, 1)

CASES = {
    "expand": case(lambda x: [paddle.expand(x, [-1, 3]), paddle.expand(x, [2, -1, 4])], COLUMN),
    "expand_list": case(
        lambda x, y: paddle.expand(x, [paddle.shape(y)[0], -1, 2]), COLUMN, normal(-3)
    ),
    "expand_tensor": case(paddle.expand, COLUMN, given([3, -1, 2], "int32")),
    "expand_as": case(paddle.expand_as, normal(2, 1), normal(3, 2, 4)),
    "expand_as_symbolic": case(paddle.expand_as, normal(1, 4), normal(-3, 4)),
    "expand_v1": legacy("expand", {"X": COLUMN}, expand_times=[2, 3]),
    "tile": case(lambda x: [paddle.tile(x, r) for r in ([2], [2, 3], [2, 1, 2])], COLUMN),
    "tile_list": case(lambda x: paddle.tile(x, [1, paddle.shape(x)[0]]), COLUMN),
    "tile_tensor": case(paddle.tile, COLUMN, given([2, 1, 3], "int32")),
    "flip": case(lambda x: [paddle.flip(x, [0]), paddle.flip(x, [-1, 1])], CUBE),
    "roll": case(
        lambda x: [paddle.roll(x, 5), paddle.roll(x, [1, -6], [1, -1]), paddle.roll(x, 0, 0)], CUBE
    ),
    "roll_tensor": case(lambda x, by: paddle.roll(x, by, [1, 2]), CUBE, given([-1, 7])),
    "triangles": case(lambda x: [paddle.tril(x), paddle.tril(x, -1), paddle.triu(x, 2)], CUBE),
    "unbind": case(lambda x: paddle.unbind(x, 1), CUBE),
    "pixel_shuffle": case(lambda x: F.pixel_shuffle(x, 2), normal(-1, 8, -2, -3)),
    "pixel_unshuffle": case(lambda x: F.pixel_unshuffle(x, 2), normal(-1, 2, 4, 6)),
    "channel_shuffle": case(lambda x: F.channel_shuffle(x, 2), normal(-1, 6, -2, -1)),
    "shuffle_channel": legacy("shuffle_channel", {"X": normal(-1, 6, 2, 1)}, group=2),
    "shuffles_channels_last": case(
        lambda x: [
            shuffle(x, 2, "NHWC")
            for shuffle in (F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle)
        ],
        normal(-1, 2, 4, 8),
    ),
}
