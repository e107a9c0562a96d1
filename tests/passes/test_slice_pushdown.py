import pytest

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
