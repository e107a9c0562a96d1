import math

import numpy as np
import pytest

from tests.helpers import i64
from tests.passes.planning import count, operators, recognised

SLOPE = math.sqrt(2 / math.pi)
NUMBERS = {
    "one": 1,
    "two": 2,
    "three": 3,
    "half": 0.5,
    "root": math.sqrt(2),
    "inverse_root": math.sqrt(0.5),
    "slope": SLOPE,
    "bend": 0.044715,
    "both": SLOPE * 0.044715,
}
CUBIC = "s = Add(x, k); u = Mul(slope, s); c = Tanh(u);"
CURVES = {
    "erf of a quotient": "u = Div(x, root); c = Erf(u);",
    "erf of a product": "u = Mul(inverse_root, x); c = Erf(u);",
    "tanh with a power": f"p = Pow(x, three); k = Mul(p, bend); {CUBIC}",
    "tanh with a cube": f"q = Mul(x, x); p = Mul(x, q); k = Mul(bend, p); {CUBIC}",
    "tanh left to right": f"p = Mul(bend, x); q = Mul(p, x); k = Mul(q, x); {CUBIC}",
    "tanh factored": "p = Mul(bend, x); q = Mul(p, x); s = Add(one, q); k = Mul(x, slope);"
    "u = Mul(k, s); c = Tanh(u);",
    "tanh by Horner": "q = Mul(x, x); k = Mul(q, both); s = Add(k, slope); u = Mul(x, s);"
    "c = Tanh(u);",
    "tanh multiplied out": "p = Pow(x, three); k = Mul(p, both); s = Mul(x, slope);"
    "u = Add(s, k); c = Tanh(u);",
}
GATES = [
    "g = Add(c, one); t = Mul(x, g); y = Mul(t, half)",
    "g = Add(one, c); t = Mul(half, x); y = Mul(t, g)",
    "g = Add(c, one); t = Div(g, two); y = Mul(t, x)",
    "t = Mul(c, half); g = Add(t, half); y = Mul(x, g)",
]
ERF = CURVES["erf of a quotient"] + GATES[0]


def gelus(body, dtype="float32", outputs="y", tolerance=2e-5, **numbers):
    declared = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    constants = {k: np.array(v, dtype) for k, v in (NUMBERS | numbers).items()}
    inputs = f"{declared}[n, 16] x, {declared}[n, 16] z"
    graph = recognised(body, inputs, outputs, tolerance=tolerance, **constants)
    return [node.op.approximate for node in graph.nodes if node.op.name == "Gelu"]


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("curve", CURVES)
def test_gelu_spellings(curve, gate):
    assert gelus(CURVES[curve] + gate) == ["tanh" if "tanh" in curve else "none"]


def test_gelu_in_float64():
    assert gelus(ERF, "float64", tolerance=1e-14) == ["none"]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (ERF, {"root": 1.414}),
        (ERF, {"root": np.float32(math.sqrt(2)), "dtype": "float64"}),
        (ERF, {"dtype": "float16"}),
        (ERF, {"half": 0.25}),
        (ERF, {"half": [[[0.5]]]}),
        (ERF, {"outputs": "y c"}),
        (ERF.replace("Mul(x, g)", "Mul(z, g)"), {}),
        (ERF.replace("Div(x, root)", "Div(root, x)"), {}),
        (CURVES["tanh with a power"] + GATES[0], {"three": 2}),
        (CURVES["tanh with a power"] + GATES[0], {"bend": 0.0447}),
    ],
)
def test_gelu_near_misses(body, options):
    assert not gelus(body, **options)


WEIGHTS = "m = ReduceMax(x, axes); d = Sub(x, m); e = Exp(d); s = ReduceSum(e, axes);"
SOFTMAX = f"{WEIGHTS} y = Div(e, s)"


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (SOFTMAX, "Softmax"),
        (f"{WEIGHTS} r = Reciprocal(s); y = Mul(r, e)", "Softmax"),
        (f"{WEIGHTS} l = Log(s); y = Sub(d, l)", "LogSoftmax"),
        (f"{WEIGHTS} l = Log(s); t = Add(m, l); y = Sub(x, t)", "LogSoftmax"),
    ],
)
def test_softmax_spellings(body, expected, axis):
    assert operators(recognised(body, "float[n, 3, k] x", axes=i64([axis]))) == expected


@pytest.mark.parametrize(
    ("body", "outputs", "axes"),
    [
        (SOFTMAX, "y", [0, 1]),
        (SOFTMAX, "y s", [1]),
        (SOFTMAX.replace("(e, axes)", "(e, first)"), "y", [1]),
        (SOFTMAX.replace("ReduceSum", "ReduceSum<keepdims=0>"), "y", [1]),
        (SOFTMAX.replace("ReduceMax", "ReduceMin"), "y", [1]),
        ("e = Exp(x); s = ReduceSum(e, axes); y = Div(e, s)", "y", [1]),
    ],
)
def test_softmax_near_misses(body, outputs, axes):
    graph = recognised(body, "float[4, 4] x", outputs, axes=i64(axes), first=i64([0]))
    assert not count(graph, "Softmax")


def test_the_logarithm_of_a_probability_that_underflows_is_infinite():
    body = "s = Mul(x, large); p = Softmax(s); y = Log(p)"
    assert operators(recognised(body, "float[4] x", large=1e4)) == "Mul Softmax Log"


@pytest.mark.parametrize(("flags", "expected"), [([1, 1], "Neg"), ([0, 1], "Neg Where")])
def test_a_where_that_always_chooses_alike_is_dropped(flags, expected):
    graph = recognised("n = Neg(x); y = Where(c, n, x)", "float[2] x", c=np.array(flags, bool))
    assert operators(graph) == expected
