import numpy as np
import pytest

from tests.helpers import i64, normal
from tests.passes.planning import count, operators, recognised

CONSTANTS = {
    "axes": i64([-1]),
    "one": 1.0,
    "two": 2.0,
    "half": 0.5,
    "minus_half": -0.5,
    "eps": 1e-3,
    "g": normal(6),
    "b": normal(6, seed=1),
}
CENTER = "m = ReduceMean(x, axes); d = Sub(x, m);"
VARIANCE = "s = Pow(d, two); v = ReduceMean(s, axes); e = Add(v, eps);"
BARE = f"{VARIANCE} r = Sqrt(e); n = Div(d, r);"
AFFINE = "t = Mul(n, g); y = Add(t, b)"
TORCH = f"{CENTER} {BARE} {AFFINE}"
INVERSE = (
    f"{CENTER} s = Mul(d, d); v = ReduceMean(s, axes); e = Add(v, eps); r = Sqrt(e);"
    "i = Reciprocal(r);"
)
TENSORFLOW = f"{INVERSE} f = Mul(i, g); p = Mul(x, f); q = Mul(m, f); o = Sub(b, q); y = Add(p, o)"

SCALED = {
    "a quotient": f"{BARE} y = Mul(g, n)",
    "no scale": f"{VARIANCE} r = Sqrt(e); y = Div(d, r)",
    "no epsilon": "s = Mul(d, d); v = ReduceMean(s, axes); r = Sqrt(v); y = Div(d, r)",
    "a reciprocal": f"{VARIANCE} r = Sqrt(e); i = Reciprocal(r); n = Mul(i, d); y = Mul(n, g)",
    "one over": f"{VARIANCE} r = Sqrt(e); i = Div(one, r); n = Mul(d, i); y = Mul(n, g)",
    "a half power": f"{VARIANCE} r = Pow(e, half); y = Div(d, r)",
    "a negative power": f"{VARIANCE} i = Pow(e, minus_half); y = Mul(d, i)",
    "the scale first": f"{VARIANCE} r = Sqrt(e); t = Mul(g, d); y = Div(t, r)",
    "a scaled inverse": f"{VARIANCE} i = Pow(e, minus_half); f = Mul(i, g); y = Mul(d, f)",
}


def rewritten(body, inputs="float[n, 4, 6] x", outputs="y", **constants):
    return recognised(body, inputs, outputs, **CONSTANTS | constants)


@pytest.mark.parametrize("spelling", SCALED)
def test_spellings(spelling):
    body = SCALED[spelling]
    assert operators(rewritten(CENTER + body)) == "LayerNormalization"
    assert operators(rewritten(body, "float[n, 4, 6] d")) == "RMSNormalization"


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        (TORCH, {}),
        (TORCH, {"g": normal(1, 1, 6), "eps": np.float32([[1e-5]]), "two": i64(2)}),
        (TORCH, {"axes": i64([2, 1]), "g": normal(4, 6), "b": normal(4, 6, seed=1)}),
        (f"{CENTER} {BARE} y = Add(b, n)", {}),
        (TENSORFLOW, {}),
        (f"{INVERSE} p = Mul(x, i); k = Neg(m); q = Mul(k, i); y = Add(p, q)", {}),
        (f"{INVERSE} p = Mul(x, i); k = Neg(m); q = Mul(k, i); o = Add(q, b); y = Add(p, o)", {}),
    ],
)
def test_scale_and_bias(body, constants):
    assert operators(rewritten(body, **constants)) == "LayerNormalization"


def test_parameters_may_be_inputs():
    constants = {k: v for k, v in CONSTANTS.items() if k not in "gb"}
    graph = recognised(TORCH, "float[n, c] x, float[c] g, float[c] b", **constants)
    assert operators(graph) == "LayerNormalization"


def test_a_middle_axis_is_moved_to_the_end():
    channels = {"axes": i64([1]), "g": normal(6, 1, 1), "b": normal(1, 6, 1, 1)}
    graph = rewritten(TORCH, "float[n, 6, 6, 6] x", **channels)
    assert operators(graph) == "Transpose LayerNormalization Transpose"


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ({"g": normal(4, 1)}, "LayerNormalization Mul Add"),
        ({"b": normal(4, 6)}, "LayerNormalization Add"),
        ({"g": normal(1, 1, 1, 6)}, "LayerNormalization Mul Add"),
        ({"axes": i64([1])}, "Transpose LayerNormalization Transpose Mul Add"),
    ],
)
def test_parameters_along_other_axes_stay_outside(constants, expected):
    assert operators(rewritten(TORCH, **constants)) == expected


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ("y t", "LayerNormalization Add"),
        ("y n", "LayerNormalization Mul Add"),
        ("y d", "ReduceMean Sub RMSNormalization Add"),
        ("y v", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
    ],
)
def test_values_that_are_read_elsewhere_are_kept(outputs, expected):
    assert operators(rewritten(TORCH, "float[a, 4, 6] x", outputs)) == expected


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        (TORCH, {"two": 4.0}),
        (TORCH, {"eps": -1e-3}),
        (TORCH, {"eps": np.inf}),
        (TORCH, {"eps": abs(normal(6))}),
        (TORCH, {"eps": np.float32([[[[1e-5]]]])}),
        (TORCH, {"axes": i64([0, 2])}),
        (TORCH.replace("(x, axes)", "(x, rows)"), {"rows": i64([1])}),
        (TORCH.replace("ReduceMean(x", "ReduceMean<keepdims=0>(x"), {}),
        (TORCH.replace("Sub(x, m)", "Sub(m, x)"), {}),
        (TORCH.replace("Div(d, r)", "Div(x, r)"), {}),
        (f"{CENTER} s = Mul(d, d); v = ReduceMean(s, axes); r = Sqrt(v);"
         "e = Add(r, eps); y = Div(d, e)", {}),
        (TENSORFLOW, {"g": np.float32([1, 1, np.inf, 1, 1, 1])}),
    ],
)  # fmt: skip
def test_near_misses(body, constants):
    assert not count(rewritten(body, "float[6, 6, 6] x", **constants), "LayerNormalization")


def test_half_precision_keeps_its_overflow():
    halves = {"two": np.float16(2), "eps": np.float16(1e-3)}
    graph = rewritten(CENTER + BARE, "float16[3, 6] x", "n", **halves)
    assert "Normalization" not in operators(graph)


def test_the_replacement_names_the_nodes_that_it_stands_for():
    (node,) = rewritten(TORCH).nodes
    assert [label.split('"')[1] for label in node.labels] == list("mdsvernty")
