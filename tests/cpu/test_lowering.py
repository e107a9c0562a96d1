"""Which nodes become one step, and which values share memory."""

import gc
import weakref

import numpy as np
import pytest

import interp
from interp.backends.cpu.gemm import packing
from interp.backends.cpu.memory import CpuMemory
from interp.program.calls import Call
from interp.runtime.weights import PackedWeights
from tests.cpu.native import Native, check
from tests.cpu.sketch import quarters, text_model

SIDE = 64
CONSTANTS = {"w": quarters(SIDE, SIDE), "b": quarters(SIDE), "first": [0], "last": [-1]}
CONSTANTS |= {"far": [-(2**62)], "one": [1], "flat": [-1], "square": [SIDE, SIDE]}
FEEDS = {"x": quarters(SIDE, SIDE, seed=1)}


def _model(body, outputs="y"):
    return text_model(f"float[{SIDE}, {SIDE}] x", body, outputs, **CONSTANTS)


@pytest.mark.parametrize(
    ("body", "outputs", "kernels"),
    [
        ("a = Neg(x); c = Abs(a); y = Add(a, c)", "y", "formula"),
        ("a = Neg(x); y = Abs(a)", "y a", "formula formula"),
        ("p = MatMul(x, w); s = Add(p, b); r = Relu(s); y = Add(r, x)", "y", "matmul"),
        ("p = MatMul(x, w); g = Sigmoid(p); y = Mul(p, g)", "y", "matmul"),
        ("a = Abs(x); p = MatMul(x, w); y = Add(p, a)", "y", "matmul"),
        ("a = Abs(x); p = MatMul(a, w); y = Add(p, a)", "y", "formula matmul"),
        ("p = MatMul(x, w); y = Relu(p)", "y p", "matmul formula"),
        ("p = MatMul(x, w); q = MatMul(p, w); y = Add(p, q)", "y", "matmul matmul"),
        ("p = MatMul(x, b); y = Add(x, p)", "y", "matmul formula"),
        (
            "f = Reshape(x, flat); s = Reshape(f, square); t = Transpose(s); y = Neg(t)",
            "y",
            "formula",
        ),
        ("a = Neg(x); y = Reshape(a, flat)", "y", "formula"),
        (
            "a = Neg(x); c = Neg(x); y = Softmax(a); z = Softmax(c)",
            "y z",
            "formula softmax",
        ),
    ],
)
def test_steps(body, outputs, kernels):
    assert check(_model(body, outputs), FEEDS)[1] == kernels.split()


def test_a_step_names_the_nodes_that_it_stands_for():
    native = Native(_model("[product] p = MatMul(x, w); [activation] y = Relu(p)"))
    native(FEEDS)
    assert [step.labels for step in native.plan.steps()] == [
        ('MatMul "product"', 'Relu "activation"')
    ]


@pytest.mark.parametrize(
    ("body", "buffers"),
    [
        ("a = Softmax(x); c = Neg(a); d = Softmax(c); e = Abs(d); y = Softmax(e)", 1),
        ("a = Softmax(x); p = MatMul(x, w); s = Add(p, a); y = Softmax(s)", 1),
        (
            "a = MatMul(x, w); c = MatMul(a, w); d = MatMul(c, w); y = Softmax(d)",
            2,
        ),
        ("a = Softmax(x); c = Neg(a); d = Softmax(c); y = Add(a, d)", 2),
    ],
)
def test_the_arena_holds_only_what_is_alive(body, buffers):
    native = Native(_model(body), memory=CpuMemory)
    native(FEEDS)
    assert native.memory._arenas[0].size // FEEDS["x"].nbytes == buffers


@pytest.mark.parametrize(
    "view",
    [
        "v = Transpose(a)",
        "v = Slice(a, last, far, first, last)",
        "v = Slice(a, last, far, last, last)",
        "v = Slice(a, first, one, first)",
        "v = Slice(a, first, one, last)",
        "f = Reshape(a, flat); v = Reshape(f, square)",
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        "u = Add(a, v)",
        "n = Neg(a); s = Softmax(n); u = Add(s, v)",
        "p = MatMul(a, w); u = Add(p, v)",
        "p = MatMul(x, w); s = Add(p, a); u = Mul(s, v)",
        "u = LayerNormalization(a, v)",
    ],
)
def test_a_buffer_is_not_overwritten_while_another_view_needs_it(view, use):
    check(_model(f"a = MatMul(x, w); {view}; {use}; y = Transpose(u)"), FEEDS, atol=1e-4)


@pytest.mark.parametrize(
    "middle",
    ["k = Trilu(a)", "s = SequenceConstruct(a, x); k = SequenceAt(s, zero)", "k = Tile(a, ones)"],
)
def test_what_a_definition_returns_outlives_the_arena_that_it_read(middle):
    body = f"a = Softmax(x); {middle}; c = MatMul(x, w); d = Softmax(c); y = Add(d, k)"
    proto = text_model("float[n, 64] x", body, w=CONSTANTS["w"], zero=0, ones=[1, 1])
    check(proto, FEEDS, all_native=False)


def test_plans_share_packed_weights_for_as_long_as_one_needs_them():
    def recipe(weights, width):
        return Call.of(packing._panels, weights, (4, 4), (0, 1), 0, width)

    shared, weights = PackedWeights(), quarters(4, 4)
    packed = shared.get(recipe(weights, 4))
    assert shared.get(recipe(weights[:], 4)) is packed
    assert shared.get(recipe(weights.T, 4)) is not packed
    assert shared.get(recipe(weights, 8)) is not packed
    reference = weakref.ref(packed)
    del packed
    gc.collect()
    assert reference() is None


def test_a_reused_arena_carries_nothing_over():
    body = "p = MatMul(x, w); t = Transpose(p); s = MatMul(p, t); y = ReduceSum(s, last)"
    proto = text_model("float[n, 64] x", body, **CONSTANTS)
    model = interp.load(proto, threads=2)
    for rows in (3, 900, 5, 70, 1, 1000):
        model.run({"x": np.full((rows + 9, SIDE), np.nan, np.float32)})
        feeds = {"x": quarters(rows, SIDE)}
        np.testing.assert_array_equal(model.run(feeds)["y"], Native(proto)(feeds)[0])
