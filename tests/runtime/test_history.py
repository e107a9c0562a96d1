"""The bits of a result do not depend on which sizes a model has met before."""

import numpy as np
import pytest

import interp
from interp.ir.dims import symbol
from interp.ir.guards import assume_at_least, assume_equal, collecting_guards
from tests.cpu.sketch import text_model


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


CASES = {
    "images": (
        "float[n, 64, h, v] x",
        "y = Conv<pads=[1, 1, 1, 1]>(x, w)",
        {"w": _normal(64, 64, 3, 3)},
        [(1, 64, 1, 1), (1, 64, 6, 6), (5, 64, 4, 3), (2, 64, 24, 30), (1, 64, 97, 96)],
    ),
    "batches": (
        "float[n, 128, 4, 4] x",
        "y = Conv<pads=[1, 1, 1, 1]>(x, w)",
        {"w": _normal(128, 128, 3, 3)},
        [(n, 128, 4, 4) for n in (1, 3, 4, 32)],
    ),
    "signals": (
        "float[n, 32, t] x",
        "a = Conv<strides=[4]>(x, w); y = Conv<pads=[3, 3]>(a, w)",
        {"w": _normal(32, 32, 7)},
        [(1, 32, 7), (1, 32, 95), (2, 32, 96), (1, 32, 5000)],
    ),
    "batches of matrices": (
        "float[t, n, 40] x",
        "a = Transpose<perm=[1, 0, 2]>(x); y = MatMul(a, w)",
        {"w": _normal(40, 24)},
        [(1, 1, 40), (2, 5, 40), (3, 1, 40), (50, 2, 40)],
    ),
    "axes that grow or shrink": (
        "float[1, 2, h, v] x",
        'y = Resize<mode="linear">(x, "", "", sizes)',
        {"sizes": [1, 2, 9, 9]},
        [(1, 2, 5, 20), (1, 2, 20, 5), (1, 2, 1, 1)],
    ),
    "sizes in a branch": (
        "float[n, m] x",
        """top = ReduceMax<keepdims=0>(x); flag = Greater(top, limit);
        y = If<then_branch = a () => (float[] r) { r = ReduceSum(x, axes) },
        else_branch = b () => (float[] r) { r = Neg(x) }>(flag)""",
        {"limit": -9.0, "axes": [0]},
        [(200, 9), (40, 3), (700, 5)],
    ),
}


@pytest.mark.parametrize(("inputs", "body", "constants", "shapes"), CASES.values(), ids=CASES)
def test_any_order_of_shapes_gives_the_same_bits(inputs, body, constants, shapes):
    proto = text_model(inputs, body, **constants)

    def results(order):
        model = interp.load(proto, threads=1)
        return {shape: model.run({"x": _normal(*shape)})["y"].tobytes() for shape in order}

    alone = {shape: results([shape])[shape] for shape in shapes}
    for order in (shapes, shapes[::-1]):
        assert [shape for shape, bits in results(order).items() if bits != alone[shape]] == []


@pytest.mark.parametrize("bet", [assume_at_least, assume_equal])
@pytest.mark.parametrize("first", [2, 3, 4])
def test_conditions_hold_where_a_bet_has_the_same_outcome(bet, first):
    def placed(size):
        with collecting_guards({"n": size}) as conditions:
            return bet(symbol("n"), 3), conditions.found

    outcome, conditions = placed(first)
    for size in range(6):
        assert all(each.holds({"n": size}) for each in conditions) == (placed(size)[0] == outcome)
