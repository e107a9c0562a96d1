"""Constants, reshaping, cutting and joining."""

import numpy as np
import paddle

from tests.paddle.tables import NEW, OLD, append_op, case, given, legacy, normal

X, OTHER = normal(-2, 3, -4), [normal(3, 3, 2)]


def sized(x):
    batch, width = paddle.shape(x)[0], paddle.shape(x)[2]
    return [paddle.shape(x), x.reshape([batch, width, 3]), paddle.full([batch, 2], 1.5)]


CASES = {
    "constants": case(
        lambda x: [
            x + paddle.full([3], float("-inf")),
            paddle.full([2], 2**40 + 1, "int64"),
            paddle.full([], True, "bool"),
            paddle.full([2], x[0]),
            *(
                paddle.assign(np.array([[1, 0, 3]], t))
                for t in ("float32", "int32", "int64", "bool")
            ),
            paddle.assign(x),
            [x.astype(dtype) for dtype in ("int32", "bool", "float64")],
        ],
        given([1.5, -2.5, 0]),
    ),
    "sizes": case(sized, X, also=[OTHER]),
    "reshape": case(
        lambda x, shape: [x.reshape([0, -1]), x.reshape([-1, 3]), x.reshape(shape)],
        X,
        given([4, 0, -1], "int32"),
    ),
    "flatten": case(lambda x: [x.flatten(), x.flatten(1), x.flatten(0, -2)], X, also=[OTHER]),
    "squeeze": case(
        lambda x: [x.squeeze(), x.squeeze(-1), x.squeeze([1, 2]), x[0, 0].unsqueeze([0, 0, -1, 2])],
        normal(-2, 1, 3, 1),
    ),
    "transpose": case(lambda x: x.transpose([2, 0, 1]), X),
    "slices": case(
        lambda x, i: [x[1], x[:, -1], x[:, 1:, :-1], x[0, 1, 2], x[i], x[:, :i], x[:, 5:]],
        X,
        given(1),
        also=[[normal(3, 3, 4), given(-1)]],
    ),
    "joins": case(
        lambda x, y: [
            paddle.concat([x, y, x], -1),
            paddle.concat([x, y]),
            paddle.stack([x, y], -1),
            paddle.stack([x, y], 1),
        ],
        normal(-2, 3),
        normal(-2, 3, seed=1),
    ),
    "splits": case(
        lambda x: [x.split(2, -1), x.split([1, -1], 1), x.split([1, 2], 1), paddle.unstack(x, -2)],
        X,
        also=[OTHER],
    ),
    "unstack-vector": case(paddle.unstack, normal(3)),
    "unstack-open-size": legacy("unstack", {"X": normal(-2, 3)}, "Y Y", axis=0, num=2),
    "first-versions": case(
        lambda x: [
            append_op("reshape", {"X": x}, shape=[0, -1]),
            append_op("flatten2", {"X": x}, "Out _XShape", axis=2),
            append_op("transpose", {"X": x}, axis=[2, 0, 1]),
            append_op("share_data", {"X": x}),
        ],
        normal(-2, 1, 3),
        only=OLD,
    ),
    "copy": legacy("memcpy", {"X": normal(3)}, dst_place_type=0),
    "below-the-api": case(
        lambda x: [
            paddle._C_ops.shape(x),
            paddle._C_ops.mean_all(x),
            paddle._C_ops.increment(x.sum(), 2.0),
            paddle._C_ops.share_data(x),
            paddle._C_ops.memcpy(x, 0),
        ],
        normal(-2, 3),
        only=NEW,
    ),
    "assign-into": case(lambda x: paddle.assign(x * 2, x + 1) + 1, normal(3), only=NEW),
}
