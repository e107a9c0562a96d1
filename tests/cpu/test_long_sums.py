"""The error of a sum does not grow with its length, and a mean that is exact stays so."""

import numpy as np
import pytest

import interp
from tests.cpu.native import TARGETS, Native, check
from tests.cpu.sketch import quarters, text_model
from tests.helpers import f32, i64, node_model

TENTH = np.float32(0.1)
LONG = 2_000_000


def _tenths(*shape):
    return np.full(shape, TENTH)


def _ones(*shape):
    return np.ones(shape, np.float32)


def _both(op, inputs, constants=(), **attributes):
    """Return the results of the definition and of the optimised run."""
    proto, feeds = node_model(op, inputs, constants=constants, **attributes)
    return [interp.load(proto, optimize=False).run(feeds)["y0"], Native(proto)(feeds)[0]]


SUMS = {
    "gemm": (LONG, "MatMul", lambda n: [_tenths(8, n), _ones(n, 2)], {}),
    "gemv": (LONG, "MatMul", lambda n: [_tenths(1, n), _ones(n, 3)], {}),
    "dot": (LONG, "MatMul", lambda n: [_tenths(n), _ones(n)], {}),
    "shorter dot": (500_000, "MatMul", lambda n: [_tenths(n), _ones(n)], {}),
    "transposed": (LONG, "Gemm", lambda n: [_tenths(n, 2), _ones(n, 2)], {"transA": 1}),
    "einsum": (LONG, "Einsum", lambda n: [_tenths(n, 2), _ones(n)], {"equation": "ij,i->j"}),
    "channels": (900_000, "Conv", lambda n: [_tenths(1, n // 3, 4), _ones(2, n // 3, 3)], {}),
    "taps": (4096, "Conv", lambda n: [_tenths(1, 2, n), _ones(2, 1, n)], {"group": 2}),
    "more taps": (20_000, "Conv", lambda n: [_tenths(1, 1, n), _ones(1, 1, n)], {}),
    "spread": (200_000, "ConvTranspose", lambda n: [_tenths(1, n, 1), _ones(n, 2, 2)], {}),
    "columns": (LONG, "ReduceSum", lambda n: [_tenths(n, 3), i64([0])], {}),
    "rows": (LONG, "ReduceSum", lambda n: [_tenths(3, n), i64([1])], {}),
    "scatter": (
        200_000,
        "ScatterElements",
        lambda n: [f32([0]), np.zeros(n, np.int64), _tenths(n)],
        {"reduction": "add"},
    ),
}


@pytest.mark.parametrize("case", SUMS)
def test_a_sum_of_tenths(case):
    length, op, inputs, attributes = SUMS[case]
    constants = (1,) if op == "ReduceSum" else ()
    for y in _both(op, inputs(length), constants, **attributes):
        np.testing.assert_allclose(y, length * float(TENTH), rtol=1.5e-5)


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_that_stay_codes(rows):
    depth, body = 1 << 19, "w = DequantizeLinear(codes, one); y = MatMul(x, w)"
    codes = np.ones((depth, 3), np.int8)
    native = Native(text_model(f"float[{rows}, {depth}] x", body, codes=codes, one=1.0))
    [y] = native({"x": _tenths(rows, depth)})
    assert "matmul of 8-bit weights" in native.kernels
    np.testing.assert_allclose(y, depth * float(TENTH), rtol=1.5e-5)


@pytest.mark.parametrize(("rows", "depth"), [(2, 24_577), (13, 50_000), (230, 25_000)])
def test_flushed_accumulators_keep_their_places(rows, depth):
    inputs = [quarters(rows, depth), quarters(depth, 19)]
    check(*node_model("MatMul", inputs, constants=(1,)), rtol=0, atol=0)


@pytest.mark.parametrize("rows", [3, 14])
def test_flushed_accumulators_of_codes_keep_their_places(rows):
    body, codes = "w = DequantizeLinear(c, s); y = MatMul(x, w)", quarters(17_000, 70, dtype="i1")
    proto = text_model("float[n, 17000] x", body, c=codes, s=0.5)
    assert "matmul of 8-bit weights" in check(proto, {"x": quarters(rows, 17_000)}, rtol=0)[1]


def test_a_long_sum_of_integers_stays_exact():
    a, b = np.full((5, 200_000), 99, np.uint8), np.full((200_000, 3), 101, np.int8)
    [y], _ = check(*node_model("MatMulInteger", [a, b], constants=(1,)))
    assert (y == 99 * 101 * 200_000).all()


def test_a_long_depthwise_window_with_padding():
    inputs = [quarters(2, 11, 23, 30), quarters(11, 1, 19, 21)]
    check(*node_model("Conv", inputs, constants=(1,), group=11, pads=[20, 4, 3, 11]), rtol=0)


def test_an_infinity_survives_the_flushes():
    x = _tenths(4, 60_000)
    x[1, 5], x[2, -1], x[3, [0, -1]] = np.inf, -np.inf, (np.inf, -np.inf)
    for y in _both("MatMul", [x, _ones(60_000)]):
        np.testing.assert_allclose(y, [6000, np.inf, -np.inf, np.nan], rtol=1.5e-5)


@pytest.mark.parametrize("shape", [(LONG,), (200_000, 3)])
def test_a_running_sum(shape):
    expected = np.cumsum(_tenths(*shape), 0, np.float64)
    for y in _both("CumSum", [_tenths(*shape), i64(0)], (1,)):
        np.testing.assert_allclose(y, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("body", "x", "w", "terms"),
    [
        ("y = Conv(x, w)", (2, 1, 500, 500), (2, 1, 1, 1), 500_000),
        ("y = Conv<pads=[0, 1, 0, 0]>(x, w)", (3000, 1, 100, 1), (1, 1, 1, 1), 300_000),
        ("y = MatMul(x, w)", (500_000, 2), (2, 2), 500_000),
        ("i = Cast<to=7>(x); z = Sub(i, i); y = Gather(w, z)", (300_000,), (1, 3), 300_000),
    ],
)
def test_the_gradient_of_a_weight(body, x, w, terms):
    proto = text_model(f"float{list(x)} x, float{list(w)} w", body)
    feeds = {"x": _ones(*x), "w": _ones(*w)}
    for optimize in (False, True):
        model = interp.load(proto, optimize=optimize)
        seed = _tenths(*model.infer_shapes(feeds)["y"].shape)
        _, grads = model.run_and_backward(feeds, {"y": seed}, ["w"])
        np.testing.assert_allclose(grads["w"], terms * float(TENTH), rtol=1.5e-5)


@pytest.mark.parametrize("value", [0.1, 1, 49.3, 3e38])
@pytest.mark.parametrize(
    ("op", "shape", "axes", "attributes"),
    [
        ("ReduceMean", (5, 49), [1], {}),
        ("ReduceMean", (41, 20), [0], {}),
        ("ReduceMean", (100_003,), [0], {}),
        ("ReduceMean", (1001, 5), [0], {}),
        ("GlobalAveragePool", (1, 9, 7, 7), None, {}),
        ("AveragePool", (1, 9, 12, 12), None, {"kernel_shape": [7, 3], "pads": [2, 1, 3, 1]}),
        ("AveragePool", (1, 3, 63, 64), None, {"kernel_shape": [63, 61]}),
    ],
)
def test_the_mean_of_equal_numbers_is_that_number(op, shape, axes, attributes, value):
    inputs = [np.full(shape, value, np.float32), *([i64(axes)] if axes else [])]
    for y in _both(op, inputs, (1,), **attributes):
        assert (y == np.float32(value)).all()


def test_shrinking_a_long_axis():
    inputs = [_tenths(300_000, 2), None, None, i64([1, 2])]
    for y in _both("Resize", inputs, (3,), mode="linear", antialias=1):
        np.testing.assert_allclose(y, TENTH, rtol=1e-6)


@pytest.mark.parametrize("epsilon", [0.0, 1e-38, 1e-12])
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_norms_of_vast_tiny_and_nearly_constant_lines(op, epsilon):
    noise = np.random.default_rng(0).standard_normal(4001, np.float32)
    nudged = _tenths(4001) * 2**30
    nudged[7] = np.nextafter(nudged[7], 0)
    lines = [noise * 5e37, noise * 1e-25, noise * 1e-42, noise + 1e7, noise * 1e32 + 3e38, nudged]
    proto, feeds = node_model(op, [f32(lines), _ones(4001)], constants=(1,), epsilon=epsilon)
    expected = interp.load(proto, optimize=False).run(feeds)["y0"]
    for target in TARGETS.values():
        [y] = Native(proto, target)(feeds)
        assert (abs(y - expected).max(1) <= 1e-6 * abs(expected).max(1) + 1e-38).all()


def test_batch_normalization_takes_off_a_large_mean_first():
    x, parameters = 1e6 + quarters(2, 1, 9), [f32([value]) for value in (0.7, 0.1, 1e6, 1)]
    for y in _both("BatchNormalization", [x, *parameters], (1, 2, 3, 4), epsilon=0.0):
        np.testing.assert_allclose(y, (x - 1e6) * 0.7 + 0.1, atol=1e-6)
