"""Conditionals and loops, as Paddle exports Python's."""

import paddle
from paddle import nn
from paddle.static.nn import cond, while_loop

from tests.paddle.tables import case, given, layer, normal, uniform

POSITIVE, NEGATIVE = uniform(0.1, 1, -2, 3), uniform(-1, -0.1, 4, 3)


class IfThenWhile(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        if x.sum() > 0:  # noqa: SIM108 - it is the statement that is exported.
            y = self.linear(x)
        else:
            y = x * 2
        i = paddle.zeros([1])
        while i < 3:
            y, i = self.linear(y) + x, i + 1
        return y, i


class Nested(nn.Layer):
    def forward(self, x, count):
        total = paddle.zeros([3])
        for i in range(count):
            if i % 2 == 0:
                total = total + x.sum(0)
                if total.sum() > 5:
                    total = total / 2
            while total.max() > 1:
                total = total - 1
        return total


class Breaking(nn.Layer):
    def forward(self, x):
        i = paddle.zeros([], "int64")
        while i < 10:
            x, i = x * 2, i + 1
            if x.max() > 20:
                break
        return x, i


class Collecting(nn.Layer):
    def forward(self, x, count):
        rows = []
        for i in range(count):
            rows.append(x * i.astype("float32"))
        return paddle.stack(rows), paddle.concat(rows, 1), rows[1]


def growing(x):
    def step(rows, sizes):
        rows = paddle.concat([rows, rows[-1:] + 1])
        return rows, sizes + paddle.shape(rows)[0].astype("int64")

    return while_loop(lambda rows, _: rows.sum() < 30, step, [x, paddle.zeros([], "int64")])


def arrays(x):
    zero, one = paddle.zeros([1], "int64"), paddle.ones([1], "int64")
    array = paddle.tensor.array_write(x, zero)
    paddle.tensor.array_write(x + 1, one, array)
    paddle.tensor.array_write(x + 2, zero, array)
    read = paddle.tensor.array_read
    return read(array, zero), read(array, one), paddle.tensor.array_length(array)


CASES = {
    "if-then-while": layer(IfThenWhile, POSITIVE, also=[[NEGATIVE]]),
    "nested": layer(Nested, POSITIVE, given(5), also=[[NEGATIVE, given(0)], [NEGATIVE, given(3)]]),
    "breaking": layer(Breaking, POSITIVE, also=[[NEGATIVE]]),
    "collecting": layer(Collecting, POSITIVE, given(3), also=[[NEGATIVE, given(2)]]),
    "branches-of-two-shapes": case(
        lambda x: cond(x.sum() > 0, lambda: (x[:1], x), lambda: (x + 1, x * x)),
        POSITIVE,
        also=[[NEGATIVE]],
    ),
    "growing": case(growing, POSITIVE, also=[[given([[40.0, 0, 0]])]]),
    "arrays": case(arrays, normal(-2, 3)),
}
