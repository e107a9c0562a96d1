"""The elementwise family, scaling, comparisons, logic and the commonest activations."""

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, OLD, append_op, case, given, integers, legacy, normal, uniform

BINARY = (paddle.add, paddle.subtract, paddle.multiply, paddle.maximum, paddle.minimum)
QUOTIENTS = ("elementwise_div", "elementwise_floordiv", "elementwise_mod")
COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
DIVIDENDS, DIVISORS = given([-7, 7, -7, 7, 6, 0]), given([2, -2, -2, 2, -3, 5])
X = normal(-2, 3, 4, 5)


def at(axis, x, y):
    return legacy("elementwise_sub", {"X": x, "Y": y}, axis=axis)


def logic(kind):
    def build(x, y):
        binary = [getattr(paddle, f"{kind}_{name}")(x, y) for name in ("and", "or", "xor")]
        return [*binary, getattr(paddle, f"{kind}_not")(x)]

    return build


CASES = {
    "floats": case(
        lambda x, y: [f(x, y) for f in (*BINARY, paddle.divide, paddle.remainder)],
        normal(-2, 1, 4),
        normal(-3, 1),
        also=[[normal(1, 1, 4), normal(1, 1)]],
    ),
    "integers": case(
        lambda x, y: [f(x, y) for f in (*BINARY, paddle.remainder, paddle.floor_divide)],
        DIVIDENDS,
        DIVISORS,
    ),
    "integer-quotients": case(
        lambda x, y: [append_op(op, {"X": x, "Y": y}) for op in QUOTIENTS],
        DIVIDENDS,
        DIVISORS,
        only=OLD,
    ),
    "float-floor": case(
        paddle.floor_divide, given([1.0, -7.5, 7.5]), given([0.1, 2, -2]), only=NEW
    ),
    "powers": case(paddle.pow, uniform(0.5, 2, 2, 3), normal(3)),
    "mixed-floats": case(paddle.add, normal(3), normal(3, dtype="float64"), only=NEW),
    "middle-axes": at(1, X, normal(3, 4)),
    "first-axis": at(0, X, normal(2)),
    "trailing-one": at(0, X, normal(2, 1)),
    "overhanging-one": at(2, normal(2, 3, 4), normal(4, 1)),
    "shorter-x": at(1, normal(3), X),
    "equal-shapes": at(1, normal(2, 3), normal(2, 3, seed=1)),
    "scale": case(
        lambda x, s: [
            paddle.scale(x, 2.0, 1.5),
            paddle.scale(x, 2.0, 1.5, bias_after_scale=False),
            paddle.scale(x, s, 1.0),
            paddle.increment(x.sum(), 2.0),
            paddle.add_n([x, x * x, x]),
        ],
        normal(-2, 3),
        given([3.0]),
    ),
    "scale-integers": legacy("scale", {"X": DIVIDENDS}, scale=2.5, bias=1.5),
    "comparisons": case(
        lambda x, y: [getattr(paddle, name)(x, y) for name in COMPARISONS],
        integers(0, 3, -2, 4),
        integers(0, 3, 4),
    ),
    "logical": case(logic("logical"), given([6, 0, 3, 0]), given([3, 5, 0, 0])),
    "bitwise": case(logic("bitwise"), given([6, 0, -3, 0]), given([3, 5, 0, 0])),
    "bitwise-bool": case(logic("bitwise"), given([True, False]), given([[True], [False]])),
    "activations": case(
        lambda x: [
            *(f(x) for f in (F.relu, F.relu6, F.hardswish, F.swish, F.silu, F.sigmoid, F.softmax)),
            F.hardsigmoid(x),
            F.hardsigmoid(x, 0.2, 0.4),
            F.softmax(x, axis=0),
        ],
        uniform(-8, 8, -3, 5),
    ),
    "hard-swish-attributes": legacy("hard_swish", {"X": uniform(-8, 8, 9)}, scale=2.0, offset=1.0),
}
