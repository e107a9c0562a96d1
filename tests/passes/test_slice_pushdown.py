import numpy as np
import pytest

import interp
from interp.runtime.recording import recording
from tests.cpu.native import check
from tests.cpu.sketch import quarters, text_model
from tests.helpers import i64, normal
from tests.passes.planning import recognised

LAYER = """h = LayerNormalization(x, gain); p = MatMul(h, w); r = Reshape(p, heads);
    q = Transpose<perm=[0, 2, 1, 3]>(r); r2 = Reshape(h, heads);
    k = Transpose<perm=[0, 2, 3, 1]>(r2); v = Transpose<perm=[0, 2, 1, 3]>(r2);
    s = MatMul(q, k); m = Add(s, mask); a = Softmax(m); o = MatMul(a, v);
    t = Transpose<perm=[0, 2, 1, 3]>(o); j = Reshape(t, joined); d = MatMul(j, w2); e = Add(d, x);
    n = LayerNormalization(e, gain); f = MatMul(n, w2); g = Tanh(f); z = Add(g, e);"""


def planned(reader, outputs="y"):
    constants = {"gain": normal(6), "w": normal(6, 6), "w2": normal(6, 6, seed=1)}
    sizes = {"heads": [0, 0, 2, 3], "joined": [0, 0, 6], "first": 0, "last": -1}
    bounds = {"zero": [0], "one": [1], "minus": [-1], "far": [2**62], "two": [2]}
    constants |= {name: i64(value) for name, value in (sizes | bounds).items()}
    inputs = "float[b, n, 6] x, float[n, n] mask"
    return recognised(LAYER + reader, inputs, outputs, tolerance=1e-4, **constants)


def rows(graph):
    nodes = (node for node in graph.nodes if node.op.name in ("MatMul", "DotProductAttention"))
    return [str(node.outputs[0].tensor.shape[-2]) for node in nodes]


@pytest.mark.parametrize(
    "reader",
    [
        "y = Gather<axis=1>(z, first)",
        "y = Gather<axis=-2>(z, last)",
        "y = Gather<axis=1>(z, one)",
        "y = Slice(z, zero, one, one)",
        "y = Slice(z, minus, far, one)",
        "y1 = Gather<axis=1>(z, first); y2 = Gather<axis=1>(e, first); y = Add(y1, y2)",
    ],
)
def test_a_layer_is_computed_for_the_one_token_that_is_read(reader):
    assert rows(planned(reader)) == ["1"] * 4


def test_what_is_read_elsewhere_stays_whole():
    assert rows(planned("y = Gather<axis=1>(z, first)", "y e")) == ["n", "n", "n", "1"]


@pytest.mark.parametrize(
    "reader",
    [
        "y = Gather<axis=2>(z, first)",
        "y = Gather<axis=0>(z, first)",
        "y = Slice(z, zero, two, one)",
        "y1 = Gather<axis=1>(z, first); y2 = Gather<axis=1>(z, last); y = Add(y1, y2)",
        "u = Softmax<axis=1>(z); y = Gather<axis=1>(u, first)",
        "u = LayerNormalization<axis=1>(z, gain); y = Gather<axis=1>(u, first)",
    ],
)
def test_near_misses(reader):
    assert rows(planned(reader)) == ["n"] * 4


@pytest.mark.parametrize("is_flattened", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        "p = com.microsoft.MatMulNBits<K=32, N=32, block_size=32, accuracy_level=4>({}, b, s)",
        "p = com.microsoft.MatMulNBits<K=32, N=32, block_size=32>({}, b, s)",
        "w = DequantizeLinear(codes, s); p = MatMul({}, w)",
        "w = Cast<to=1>(codes); p = MatMul({}, w)",
    ],
)
def test_a_decoder_computes_the_last_position_alone(layer, is_flattened):
    body = layer.format("x") + "; r = Add(p, s)"
    if is_flattened:
        body = f"""f = Reshape(x, rows); {layer.format("f")}; q = Add(p, s)
            whole = Shape(x); r = Reshape(q, whole)"""
    body += """; n, m, d, sum = com.microsoft.SkipSimplifiedLayerNormalization(r, r, s)
        z = Add(n, sum); half = Cast<to=10>(z); last = Slice(half, minus, far, one)
        y = Cast<to=1>(last)"""
    codes, x = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8), quarters(2, 500, 32)
    weights = {"b": codes[:, None, :16].copy(), "codes": codes, "s": quarters(32)}
    sizes = {"rows": [-1, 32], "minus": [-1], "far": [2**62], "one": [1]}
    proto = text_model("float[batch, length, 32] x", body, **weights, **sizes)
    check(proto, {"x": x}, {"x": x[:1, :1]}, rtol=2e-3)
    with recording() as run:
        interp.load(proto).run({"x": x})
    assert sum(step.bytes for step in run.steps) < 1.5 * x.nbytes  # One step reads rows of x.
