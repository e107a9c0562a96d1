"""The GEMM kernel on matrices, and the packing of B."""

import numpy as np
import pytest

from tests.cpu.native import check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.helpers import node_model


@seeded(1.5)
def test_matmul(seed):
    s = Sketch(seed)
    m, k, n = s.sizes(3, most=40_000)
    batch = [s.choice([1, 2, 3]) for _ in range(s.randint(0, 2))]
    a, b = [*s.stretchable(batch), m, k], [*s.stretchable(batch), k, n]
    a, b = (shape if s.random() < 0.85 else [k] for shape in (a, b))
    shape = list((np.zeros(a) @ np.zeros(b)).shape)
    y = s.node("MatMul", s.operand(a), s.weights(b))
    assert "matmul" in s.check(s.epilogue(y, shape))


@seeded(0.3)
def test_gemm(seed):
    s = Sketch(seed)
    m, k, n = s.sizes(3, most=40_000)
    turn_a, turn_b = s.randint(0, 1), s.randint(0, 1)
    a = s.operand([k, m] if turn_a else [m, k])
    b = s.weights([n, k] if turn_b else [k, n])
    c = s.choice([None, s.weights(s.stretchable([m, n]))])
    scales = {"alpha": s.choice([1.0, 0.5]), "beta": s.choice([1.0, -2.0])}
    assert "matmul" in s.check(s.node("Gemm", a, b, c, transA=turn_a, transB=turn_b, **scales))


@pytest.mark.parametrize("constants", [(), (1,)], ids=["packed at run time", "packed once"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (7, 768, 17),
        (7, 769, 17),
        (13, 1537, 70),
        (193, 771, 49),
        (385, 5, 257),
        (1, 2310, 513),
        (6, 1, 1030),
        (700, 3, 1),
    ],
)
def test_edges_of_cache_blocks(m, k, n, constants):
    operands = quarters(m, k), quarters(k, n)
    check(*node_model("MatMul", operands, constants=constants, symbolic=True), rtol=0, atol=0)


def test_a_gemm_blocked_along_k_reads_the_residual_that_it_replaces():
    body = "r = Softmax(z); p = MatMul(x, w); s = Add(p, r); y = Softmax(s)"
    proto = text_model("float[n, 800] x, float[n, 300] z", body, w=quarters(800, 300) / 16)
    check(proto, *({"x": quarters(n, 800), "z": quarters(n, 300)} for n in (200, 1, 13)))


def test_a_gemm_does_not_overwrite_its_own_operand():
    body = "h = Neg(x); p = MatMul(h, w); s = Add(p, h); y = Transpose(s)"
    proto = text_model("float[n, 300] x", body, w=quarters(300, 300))
    check(proto, {"x": quarters(20, 300)})


@pytest.mark.parametrize("a", [(4, 5), (1, 4, 5), (5,), (2, 1, 4, 5), (3, 4, 5)])
def test_a_batch_that_comes_from_repeated_weights_alone(a):
    body = "repeated = Expand(b, shape); y = MatMul(a, repeated)"
    proto = text_model(f"float{list(a)} a, float[5, 6] b", body, shape=[3, 5, 6])
    check(proto, {"a": quarters(*a), "b": quarters(5, 6)})


def test_an_epilogue_may_change_the_dtype():
    body = "p = MatMul(x, w); y = Less(p, limit); q = MatMul(x, v); z = Cast<to=7>(q)"
    weights = {"w": quarters(9, 21), "v": quarters(9, 21, seed=1)}
    proto = text_model("float[n, 9] x", body, "y z", limit=0.5, **weights)
    assert check(proto, {"x": quarters(7, 9)})[1] == ["matmul", "matmul"]


def test_nan_and_infinity_stay_in_their_rows_and_columns():
    a, b = quarters(7, 9), quarters(9, 17)
    a[6, 8], a[2, 0], b[8, 16] = np.nan, np.inf, -np.inf
    check(*node_model("MatMul", [a, b]))


@pytest.mark.parametrize("k", [3, 41, 1541])
def test_gemv(k):
    proto = text_model(f"float[n, {k}] x", "y = MatMul(x, w)", w=quarters(k, 83))
    check(proto, *({"x": quarters(n, k)} for n in range(1, 6)), rtol=0, atol=0)


def test_an_epilogue_fuses_through_the_reshapes_around_a_gemm():
    body = """f = Reshape(x, flat); g = Gemm(f, w, b); s = Shape(x); r = Reshape(g, s);
        e = Gelu(r); y = Add(e, x)"""
    proto = text_model("float[n, m, 9] x", body, flat=[-1, 9], w=quarters(9, 9), b=quarters(9))
    assert check(proto, {"x": quarters(2, 5, 9)}, atol=1e-5)[1] == ["matmul"]


def test_an_operand_that_repeats_over_the_batch_is_not_copied():
    constants = {"w": quarters(9, 21), "places": quarters(40, 21)}
    proto = text_model("float[n, 40, 9] x", "p = MatMul(x, w); y = Add(p, places)", **constants)
    assert check(proto, {"x": quarters(3, 40, 9)})[1] == ["matmul"]
