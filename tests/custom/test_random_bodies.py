"""Custom operators whose functions draw random numbers."""

import numpy as np
import pytest

import interp
from interp import functions as fn
from tests.helpers import assert_close, i64, parse_model

ONES = np.ones(64, np.float32)


def define(**seed):
    @interp.custom_op("example::Noisy")
    def noisy(x):
        return x * fn.op("RandomUniformLike", x, **seed)


def load(nodes, optimize):
    proto = parse_model(f"g (float[64] x) => (y) {{ {nodes} }}", ones=ONES, six=i64(6))
    return interp.load(proto, optimize=optimize)


@pytest.mark.parametrize("operand", ["x", "ones"])
def test_they_are_neither_merged_nor_folded(operand, optimize):
    define()
    model = load(
        f"a = example.Noisy({operand}) b = example.Noisy({operand}) y = Sub(a, b)", optimize
    )
    first, second = (model.run({"x": ONES})["y"] for _ in range(2))
    assert first.any() and (first != second).any()


LOOP = """y = Loop(six, "") <body = b (i, k) => (k, t) {
    r = example.Noisy(ones) s = example.Noisy(x) t = Mul(r, s)
}>"""


def test_a_seed_gives_each_iteration_its_numbers_in_both_passes(optimize):
    define(seed=1.0)
    model = load(LOOP, optimize)
    y = model.run({"x": ONES})["y"]
    assert len(np.unique(y, axis=0)) == 6
    assert_close(model.backward({"x": ONES}, {"y": np.ones_like(y)})["x"], y.sum(0))


@pytest.mark.parametrize("nodes", ["y = example.Noisy(x)", LOOP])
def test_without_a_seed_there_is_no_gradient(nodes, optimize):
    define()
    model = load(nodes, optimize)
    with pytest.raises(interp.UnsupportedError, match="random and has no seed"):
        model.backward({"x": ONES}, model.run({"x": ONES}))
