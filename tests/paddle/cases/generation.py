"""Tensors that are made from sizes and a few numbers."""

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, case, given, integers, legacy, normal

TABLE = normal(-2, -3)

CASES = {
    "range": case(
        lambda x: [paddle.arange(paddle.shape(x)[1]), paddle.arange(7, 1, -2, "int32"), x], TABLE
    ),
    "range_floats": case(
        lambda a, b, c: paddle.arange(a, b, c, "float32"), given([0.5]), given([2.0]), given([0.4])
    ),
    "linspace": case(
        lambda a: [paddle.linspace(a, 3, count) for count in (1, 2, 7)], given([-1.0])
    ),
    "linspace_count_tensor": case(lambda n: paddle.linspace(0, 1, n), given([5], "int32")),
    "linspace_integers": case(lambda n: paddle.linspace(-7, 10, n, "int32"), given([6], "int32")),
    "eye": case(lambda x: [x + paddle.eye(2, 3), paddle.eye(3, dtype="int64")], TABLE),
    "eye_size_tensor": case(paddle.eye, given([2], "int32"), given([3], "int32")),
    "one_hot": case(lambda x: F.one_hot(x, 4), integers(0, 4, -2, 3)),
    "one_hot_depth_tensor": case(F.one_hot, integers(0, 4, -3), given([5], "int32")),
    "meshgrid": case(paddle.meshgrid, normal(-2), normal(3), normal(-4)),
    "full_like": case(
        lambda x: [
            paddle.full_like(x, 2.5),
            paddle.ones_like(x, "int64"),
            paddle.zeros_like(x, "bool"),
        ],
        TABLE,
    ),
    "fill_any_like": legacy("fill_any_like", {"X": integers(0, 4, -2)}, value=3.0),
    "fill_zeros_like": legacy("fill_zeros_like", {"X": TABLE}),
    "batch_size_like": legacy(
        "fill_constant_batch_size_like",
        {"Input": TABLE},
        shape=[2, 4, -1],
        dtype=3,
        value=7.0,
        input_dim_idx=1,
        output_dim_idx=2,
    ),
    "full_batch_size_like": case(
        lambda x: paddle._C_ops.full_batch_size_like(
            x, [-1, 4], paddle.float32, 1.5, 1, 0, paddle.CPUPlace()
        ),
        TABLE,
        only=NEW,
    ),
}
