import math

import ml_dtypes
import numpy as np
import pytest

import interp
from interp.ops.elementwise.error_function import erf, erfc
from interp.ops.elementwise.functions import Expm1, Sign
from interp.ops.tensor import as_tensor
from tests.helpers import assert_close, f32, i64, normal, ort_node, run_node

INF, NAN = np.inf, np.nan
SELU_FLOOR = -1.7580993
LIMITS = [
    ("Relu", {}, 0, INF),
    ("Sigmoid", {}, 0, 1),
    ("Tanh", {}, -1, 1),
    ("Erf", {}, -1, 1),
    ("Sign", {}, -1, 1),
    ("Gelu", {}, 0, INF),
    ("Gelu", {"approximate": "tanh"}, 0, INF),
    ("LeakyRelu", {"alpha": 0.0}, 0, INF),
    ("Elu", {"alpha": 2.0}, -2, INF),
    ("Selu", {}, SELU_FLOOR, INF),
    ("Celu", {"alpha": 2.0}, -2, INF),
    ("HardSigmoid", {}, 0, 1),
    ("HardSwish", {}, 0, INF),
    ("Softplus", {}, 0, INF),
    ("Softsign", {}, -1, 1),
    ("Mish", {}, 0, INF),
]


@pytest.mark.parametrize(("op", "attributes", "low", "high"), [*LIMITS, ("Swish", {}, 0, INF)])
def test_limits_and_nan(op, attributes, low, high):
    large = 1e30 * (1.050701 if op == "Selu" else 1)
    result = run_node(op, f32([-INF, -1e30, NAN, 1e30, INF]), opset=28, **attributes)
    assert_close(result, f32([low, low, NAN, min(high, large), high]))


@pytest.mark.parametrize(("op", "attributes"), [row[:2] for row in LIMITS])
def test_narrow_floats_are_rounded_once(op, attributes):
    for dtype, ulp in ((np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)):
        x = (3 * normal(40)).astype(dtype)
        expected = ort_node(op, x.astype(np.float32), opset=21, **attributes).astype(dtype)
        result = run_node(op, x, opset=28, rtol=ulp, **attributes)
        assert_close(result, expected, rtol=ulp, atol=2e-6)


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("Expm1", 1e-8, 1e-8),
        ("Expm1", 1e-45, 1e-45),
        ("Expm1", -INF, -1),
        ("Expm1", 88.5, math.expm1(88.5)),
        ("Log1p", 1e-8, 1e-8),
        ("Elu", -1e-8, -1e-8),
        ("Softplus", -50, math.exp(-50)),
        ("Sigmoid", -50, math.exp(-50)),
        ("Mish", -50, -50 * math.exp(-50)),
        ("Erf", 1e-20, math.erf(1e-20)),
    ],
)
def test_extreme_results_keep_their_digits(op, x, expected):
    assert_close(run_node(op, f32([x]), opset=29, atol=0), f32([expected]), rtol=1e-5, atol=0)


@pytest.mark.parametrize("op", [Expm1(), Sign()], ids=repr)
def test_expansions_match_the_definitions(op):
    x = as_tensor(f32([-INF, -20, -1e-8, 0, 1e-45, 0.5, 88.5, 100, INF, NAN]))
    assert_close(op.expand(x).constant, op(x).constant, rtol=1e-6, atol=0)


def test_the_definition_of_gelu_does_not_cancel():
    assert_close(run_node("Gelu", f32([-8])), f32([-4 * math.erfc(8 / 2**0.5)]), atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_error_function_is_accurate_to_its_dtype(dtype):
    x = np.concatenate([np.linspace(-9, 9, 4001), np.geomspace(1e-30, 1, 100)]).astype(dtype)
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(erf(x), [math.erf(v) for v in x], rtol=6 * eps)
    # The rounding of x² counts x² times in exp(-x²).
    error = abs(erfc(x) / np.array([math.erfc(v) for v in x]) - 1)
    assert (error <= (8 + x * x) * eps).all()


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("Relu", [np.int8([-3, 4])], {}, np.int8([0, 4])),
        ("Sign", [np.uint8([0, 200])], {}, np.uint8([0, 1])),
        ("Sign", [i64([-7, 0, 7])], {}, i64([-1, 0, 1])),
        ("Erf", [i64([-9, 1, 9])], {"opset": 9}, i64([-1, 0, 1])),
        ("Round", [f32([0.5, 1.5, -2.5, 2**24])], {}, f32([0, 2, -2, 2**24])),
        ("PRelu", [i64([-2, 3]), i64([5])], {}, i64([-10, 3])),
        ("Shrink", [i64([2**62 + 2, 0, -3])], {"bias": 1.0}, i64([2**62 + 1, 0, -2])),
        ("Shrink", [np.uint8([0, 1, 5])], {"bias": 1.5, "lambd": 1.5}, np.uint8([0, 0, 3])),
        ("ThresholdedRelu", [f32([1, 1.5, NAN])], {}, f32([0, 1.5, 0])),
        ("Swish", [f32([-INF, 1, INF])], {"alpha": -1.0, "opset": 24}, f32([-INF, 0.268941, 0])),
        ("Swish", [f32([-INF, 1])], {"alpha": 0.0, "opset": 24}, f32([-INF, 0.5])),
        ("Gelu", [f32([[], []])], {}, f32([[], []])),
        ("Erf", [f32(1)], {}, f32(math.erf(1))),
    ],
)
def test_cases(op, inputs, options, expected):
    assert_close(run_node(op, *inputs, **options), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Sqrt", [i64([4])], {}, "float"),
        ("Gelu", [f32([1])], {"approximate": "sigmoid"}, "approximate"),
        ("PRelu", [f32([1]), f32([1, 2])], {}, "the slope"),
        ("SwiGLU", [f32([1, 2]), f32([1])], {"opset": 28}, "the value"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, options, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **options)
