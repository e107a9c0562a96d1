"""Inputs are never written to, and results belong to the caller."""

import copy
from itertools import combinations

import numpy as np
import pytest

import interp
from tests.cpu.sketch import quarters, text_model
from tests.helpers import assert_close

CONSTANTS = {"c": quarters(3, 4), "flat": [-1], "zero": 0, "two": 2, "yes": True}
_BRANCHES = """then_branch = a () => (float[] r) {{ r = {0} }},
    else_branch = b () => (float[] r) {{ r = {0} }}"""
_IDLE_LOOP = """body = b (int64 i, bool go, float[] v) => (bool on, float[] w) {
    on = Identity(go); w = Identity(v) }"""
CASES = {
    "an input": "y = Identity(x); z = Identity(x)",
    "views of an input": "y = Reshape(x, flat); z = Transpose(x)",
    "a weight": "y = Identity(c); z = Reshape(c, flat)",
    "a folded constant": "y = Add(c, c); z = Add(y, x)",
    "a folded constant in a sequence": "d = Add(c, c); y = SequenceConstruct(d, x, d); z = Neg(x)",
    "a folded constant of a branch": f"z = Neg(x); y = If<{_BRANCHES.format('Neg(c)')}>(yes)",
    "what a branch passes on": f"z = Neg(x); y = If<{_BRANCHES.format('Identity(z)')}>(yes)",
    "what a loop carries": f"z = Neg(c); y = Loop<{_IDLE_LOOP}>(two, yes, z)",
    "a loop that never runs": f"z = Neg(x); y = Loop<{_IDLE_LOOP}>(zero, yes, z)",
    "one value twice": "y = Neg(x); z = Neg(x)",
    "a value and its view": "y = Neg(x); z = Reshape(y, flat)",
    "a view and its value": "z = Neg(x); y = Reshape(z, flat)",
    "a definition's result and its view": "y = Trilu(x); z = Transpose(y)",
    "the arena in a sequence": "a = Neg(x); y = SequenceConstruct(a, a); z = SplitToSequence(a)",
    "sizes": "y = Shape(x); n = Size(x); z = Range(zero, n, two)",
    "a broadcast": "s = Shape(x); y = ConstantOfShape(s); z = Expand(zero, s)",
    "in place": "a = Relu(x); y = Softmax(a); z = Softmax(x)",
}


def _arrays(results):
    return [x for result in results for x in (result if isinstance(result, list) else [result])]


@pytest.mark.parametrize("rows", ["3", "n"])
@pytest.mark.parametrize("case", CASES)
def test_results_share_memory_with_nothing(case, rows):
    proto = text_model(f"float[{rows}, 4] x", CASES[case], "y z", **CONSTANTS)
    model, x = interp.load(proto), quarters(3, 4, seed=1)
    expected = copy.deepcopy(list(interp.load(proto, optimize=False).run({"x": x}).values()))
    arrays = [x]
    for _ in range(3):
        results = list(model.run({"x": x}).values())
        assert_close(results, expected)
        for array in _arrays(results):
            assert array.flags.c_contiguous
            array[...] = 77
            arrays.append(array)
    assert not any(np.shares_memory(*pair) for pair in combinations(arrays, 2))
    np.testing.assert_array_equal(x, quarters(3, 4, seed=1))


def _misaligned(x):
    return np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        _misaligned,
        lambda x: x.astype(">f4"),
        lambda x: x[::-1, ::-1],
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_inputs_may_lie_in_memory_in_any_way(arrange):
    body = "t = Transpose(x); y = MatMul(x, t); z = Trilu(t)"
    model, x = interp.load(text_model("float[n, 9] x", body, "y z")), arrange(quarters(5, 9))
    expected = list(model.run({"x": np.array(x, np.float32, order="C")}).values())
    assert_close(list(model.run({"x": x}).values()), expected, rtol=0, atol=0)
