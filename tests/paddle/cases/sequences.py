"""LoD, through the graph and out again."""

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import OLD, append_op, case, given, integers, legacy, normal, weight

POOLS = ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")
ROWS = normal(-5, 3, lod=[[0, 0, 2, 2, 5, 5]])


def pool(x, kind, **options):
    return append_op("sequence_pool", {"X": x}, "Out _MaxIndex", pooltype=kind, **options)


CASES = {
    "pools": case(
        lambda x: [pool(x, kind, pad_value=0.5) for kind in POOLS],
        ROWS,
        also=[[normal(3, 3, lod=[[0, 1, 3]])]],
        only=OLD,
    ),
    "two-levels": case(
        lambda x: [inner := pool(F.relu(x), "MAX"), pool(inner * 2, "SUM")],
        normal(-6, 2, lod=[[0, 2, 3], [0, 1, 4, 6]]),
        only=OLD,
    ),
    "bag-of-words": case(
        lambda ids: [words := F.embedding(ids, weight(7, 3)), pool(paddle.tanh(words), "AVERAGE")],
        integers(0, 7, -5, lod=[[0, 2, 5]]),
        only=OLD,
    ),
    "passing-on": case(
        lambda x, y: [
            *(x + y, y + x, F.softmax(x), x.astype("int32"), x.sum(1), x > y),
            *(x.reshape([-1, 3, 1]), x.transpose([1, 0]), x @ weight(3, 2)),
            append_op("mul", {"X": x, "Y": weight(3, 2)}),
            paddle.concat([x, y], 1),
        ],
        ROWS,
        normal(-5, 3, seed=1),
        only=OLD,
    ),
    "softmax": legacy("sequence_softmax", {"X": normal(-5, 1, lod=[[0, 2, 5]])}),
    "mask": case(
        lambda x: [F.sequence_mask(x), F.sequence_mask(x, 4, "float32")], given([[2, 0, 3]])
    ),
}
