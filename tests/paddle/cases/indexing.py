"""Reading and writing by index and by mask."""

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, case, given, integers, legacy, normal, weight

CUBE, TABLE = normal(-4, 3, -2), normal(-4, -3)
REPEATED = given([2, 0, 2], free=[0])
ALONG = given([[0, 2], [1, 1], [2, 0], [0, 1]], free=[0])
PLACES = given([[1, 2], [0, 0], [1, 2]], free=[0])


def lookup(op, ids, **attributes):
    return legacy(op, {"W": normal(5, 3), "Ids": ids}, **attributes)


CASES = {
    "gather": case(lambda x, i: [paddle.gather(x, i, axis) for axis in (0, 1)], CUBE, REPEATED),
    "gather_column": case(paddle.gather, CUBE, given([[1], [3]], "int32")),
    "gather_scalar": case(lambda x, i: paddle.gather(x, i, 1), CUBE, given(1)),
    "gather_axis_tensor": case(
        lambda x, i: paddle.gather(x, i, paddle.full([1], 1, "int32")), CUBE, REPEATED
    ),
    "gather_nd": case(paddle.gather_nd, CUBE, PLACES),
    "gather_nd_elements": case(paddle.gather_nd, TABLE, given([[[1, 2]], [[3, 0]]], "int32")),
    "index_select": case(
        lambda x, i: [paddle.index_select(x, i, axis) for axis in (0, -2)], CUBE, REPEATED
    ),
    "index_sample": case(paddle.index_sample, TABLE, ALONG),
    "take_along_axis": case(
        lambda x, i: paddle.take_along_axis(x, i, 1), normal(4, 3), given(ALONG.array)
    ),
    "take_along_axis_stretched": case(
        lambda x, i: paddle.take_along_axis(x, i, 0), normal(4, 3), given([[3], [1]])
    ),
    "put_along_axis": case(
        lambda x, i, v: [
            paddle.put_along_axis(x, i, v, 1, how) for how in ("assign", "add", "mul")
        ],
        normal(4, 3),
        given(ALONG.array),
        normal(4, 2),
    ),
    "put_along_axis_reductions": case(
        lambda x, i, v: [
            paddle.put_along_axis(x, i, v, 1, how, include_self)
            for how in ("add", "mul", "mean", "amax", "amin")
            for include_self in (True, False)
        ],
        normal(4, 3),
        given(ALONG.array),
        normal(4, 2),
    ),
    "scatter": case(
        lambda x, i, v: [paddle.scatter(x, i, v, overwrite) for overwrite in (True, False)],
        TABLE,
        REPEATED,
        normal(-3, -3),
    ),
    "scatter_column": case(paddle.scatter, TABLE, given([[1], [3]], "int32"), normal(2, 3)),
    "scatter_nd_add": case(paddle.scatter_nd_add, normal(4, 3, 2), PLACES, normal(-3, 2)),
    "empty_indices": case(
        lambda x, i: [paddle.gather(x, i), paddle.index_select(x, i)],
        normal(4, 3),
        REPEATED,
        also=[[normal(4, 3), given([], "int64")]],
        only=NEW,
    ),
    "masked_select": case(lambda x: paddle.masked_select(x, x > 0), CUBE),
    "masked_select_stretched": case(paddle.masked_select, normal(4, 3), given([True, False, True])),
    "where": case(lambda x, y: paddle.where(x > 0, x, y), normal(4, 3), normal(4, 3, seed=1)),
    "nonzero": case(paddle.nonzero, integers(0, 2, -3, 4), also=[[given([[0] * 4])]]),
    "embedding": case(
        lambda i: [F.embedding(i, weight(5, 3), padding) for padding in (None, 2, -1)],
        given([[0, 2, 4], [1, 2, 3]], free=[0, 1]),
    ),
    "embedding_sequences": lookup("lookup_table_v2", given([1, 4, 0], free=[0], lod=[[0, 1, 3]])),
    "lookup_table": lookup("lookup_table", given([[1], [4], [0]], free=[0]), padding_idx=4),
}
