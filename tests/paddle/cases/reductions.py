"""The reductions, as current Paddle computes them."""

import paddle

from tests.paddle.tables import OLD, append_op, case, given, integers, legacy, normal

NUMERIC = (paddle.sum, paddle.mean, paddle.max, paddle.min, paddle.prod)
AXES = (None, 1, [-1, 0], [-1, -2, 0])


def each(functions):
    return lambda x: [
        f(x, a, keepdim=keep) for f in functions for a in AXES for keep in (False, True)
    ]


CASES = {
    "numeric": case(each(NUMERIC), normal(-2, 3, -4), also=[[normal(1, 3, 2)]]),
    "truths": case(lambda x: each((paddle.all, paddle.any))(x > 0), normal(-2, 3, 2)),
    "integers": case(
        lambda x: [paddle.sum(x), paddle.sum(x > 0, 1), paddle.sum(x, dtype="float32"), x.max(0)],
        integers(-5, 5, 2, 3, dtype="int32"),
    ),
    "scalar": case(lambda x: [f(x.sum()) for f in NUMERIC], normal(3)),
    "rank-seven": case(lambda x: x.sum([-1, 2]), normal(2, 1, 2, 1, 2, 1, 2)),
    "computed-axis": case(paddle.sum, normal(2, 2), given([1])),
    "default-dim": legacy("reduce_sum", {"X": normal(2, 3)}),
    "empty-dim": legacy("reduce_sum", {"X": normal(2, 3)}, dim=[]),
    "reduce-all": legacy("reduce_max", {"X": normal(2, 3)}, dim=[1], reduce_all=True),
    "int32-sum": legacy("reduce_sum", {"X": integers(0, 9, 2, 3, dtype="int32")}),
    "integer-mean": legacy("reduce_mean", {"X": given([[-7, 0], [7, 2]])}, dim=[1]),
    "out-dtype": case(
        lambda x: [append_op(op, {"X": x}, out_dtype=2) for op in ("reduce_sum", "reduce_max")],
        given([[1.5, 2.5], [1.75, -2.5]]),
        only=OLD,
    ),
    "mean-of-all": legacy("mean", {"X": normal(2, 3)}),
}
