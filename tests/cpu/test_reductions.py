"""Reductions, cumulative sums, softmax and normalisation."""

import numpy as np
import pytest

from tests.cpu.native import check
from tests.cpu.sketch import Sketch, quarters, seeded
from tests.helpers import f32, i64, node_model, normal

REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]


@seeded(1.5)
def test_reduction(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 4))
    axes = i64(s.sample(range(-len(shape), 0), s.randint(1, len(shape))))
    axes, options = s.choice([(axes, {})] * 6 + [(None, {}), (None, {"noop_with_empty_axes": 1})])
    s.check(s.node(s.choice(REDUCTIONS), s.operand(shape), axes, keepdims=seed % 2, **options))


@seeded()
def test_softmax(seed):
    s = Sketch(seed)
    shape, op = s.sizes(s.randint(1, 4)), s.choice(["Softmax", "LogSoftmax"])
    y = s.node(op, s.operand(shape), axis=s.randrange(-len(shape), len(shape)))
    assert op.lower() in s.check(y)


@seeded()
def test_normalization(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 4))
    axis = s.randrange(-len(shape), len(shape))
    op, count = s.choice([("LayerNormalization", s.randint(1, 2)), ("RMSNormalization", 1)])
    parameters = [s.weights(s.choice([shape[axis:], s.stretchable(shape)])) for _ in range(count)]
    y = s.node(op, s.operand(shape), *parameters, axis=axis, epsilon=0.01)
    assert "normalize" in s.check(y, atol=1e-5)


def _special_rows():
    """Rows of 37, with NaN or infinities in a whole vector, in the tail, or throughout."""
    x = quarters(12, 37)
    for row, special in enumerate([np.nan, np.inf, -np.inf]):
        x[3 * row, 0], x[3 * row + 1, -1], x[3 * row + 2] = special, special, special
    x[9, :2], x[10] = (np.inf, -np.inf), x[10] * 1000 - 5000
    return x


@pytest.mark.parametrize("axis", [0, 1], ids=["across", "along"])
@pytest.mark.parametrize("op", [*REDUCTIONS, "Softmax", "LogSoftmax"])
def test_nan_and_infinities(op, axis):
    x = _special_rows() if axis else _special_rows().T.copy()
    if op in REDUCTIONS:
        check(*node_model(op, [x, i64([axis])], constants=[1]))
    else:
        check(*node_model(op, [x], axis=axis))


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_nan_and_infinities_in_norms(op):
    check(*node_model(op, [_special_rows(), quarters(37)]), atol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((2, 300_001), 1), ((300_001, 2), 0)])
def test_long_sums_keep_their_precision(shape, axis):
    x = 1 + abs(normal(*shape))
    check(*node_model("ReduceSum", [x, i64([axis])], constants=[1]), rtol=5e-7, atol=0)


@pytest.mark.parametrize("length", [4095, 4096, 4097, 8200])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "LayerNormalization"])
def test_rows_that_are_summed_in_chunks(op, length):
    operands = [normal(5, length), normal(length)][: 1 + (op == "LayerNormalization")]
    check(*node_model(op, operands), atol=0 if op == "Softmax" else 1e-6)


def test_log_softmax_keeps_a_result_near_zero():
    (y,), _ = check(*node_model("LogSoftmax", [f32([0, -30])]), atol=0)
    np.testing.assert_allclose(y[0], -np.exp(-30), rtol=1e-5)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_norms_of_rows_whose_squares_overflow(op):
    x = normal(6, 37) * f32([1, 1e18, 1e20, 1e30, 5e37, 0])[:, None]
    x[5] = 2.0**127
    (y,), _ = check(*node_model(op, [x, 1 + abs(quarters(37))]), atol=1e-5)
    assert np.isfinite(y).all()


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax"])
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((7, 9001), 0), ((29, 4100), 0), ((2, 700, 19), 1), ((40_001, 3), 0), ((5000, 3), 1)],
)
def test_reductions_of_wide_and_of_narrow_rows(shape, axis, symbolic, op):
    operands = [quarters(*shape), i64([axis])]
    check(*node_model(op, operands, constants=[1], symbolic=symbolic), rtol=0, atol=0)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(("dtype", "axis"), [(np.int32, 0), (np.int64, 1)])
def test_reductions_of_integers(op, dtype, axis):
    x = quarters(21, 37, dtype=dtype)
    x[1], x[:, 1], x[2, 2:5] = -3, np.iinfo(dtype).min, np.iinfo(dtype).max
    check(*node_model(op, [x, i64([axis])], constants=[1]), rtol=0, atol=0)


@seeded(0.5)
def test_cumsum(seed):
    s = Sketch(seed)
    shape = s.sizes(s.randint(1, 4))
    x = s.operand(shape, s.choice([np.float32, np.float32, np.int64]))
    axis = np.array(s.randrange(-len(shape), len(shape)))
    y = s.node("CumSum", x, axis, exclusive=s.randint(0, 1), reverse=s.randint(0, 1))
    assert "runningsum" in s.check(y, rtol=0, atol=0)


def test_wide_cumsums_are_shared_between_threads():
    check(*node_model("CumSum", [quarters(9, 30001), i64(0)], constants=(1,)))
