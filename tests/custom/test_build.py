"""Graphs from Python."""

import numpy as np
import onnx
import pytest

import interp
from interp import functions as fn
from tests.helpers import assert_close, normal, ort_model

TYPES = {"x": ("float32", ["batch", "steps", 3])}


def pooled(x, w):
    batch, steps, _ = x.shape
    rows = fn.relu(x.reshape(batch * steps, 3) @ w.transpose()).reshape(batch, steps, 2)
    return {"mean": rows.sum(1) / steps, "half": x[:, : (steps + 1) // 2], "same": x, "one": 1.0}


def test_it_runs_at_any_size_has_gradients_and_is_saved(optimize, tmp_path):
    w = normal(2, 3)
    model = interp.build(pooled, TYPES, {"w": w}, optimize=optimize)
    assert str(model.outputs[0]) == "mean: float32[batch, 2]"
    saved = onnx.load(model.save(tmp_path / "m.onnx").file)
    assert "w" in [weight.name for weight in saved.graph.initializer]
    for x in (normal(2, 5, 3), normal(1, 1, 3), normal(0, 2, 3)):
        steps = x.shape[1]
        expected = [np.maximum(x @ w.T, 0).mean(1), x[:, : (steps + 1) // 2], x, np.ones((), "f")]
        assert_close(list(model.run({"x": x}).values()), expected, rtol=1e-5, atol=1e-6)
        assert_close(ort_model(saved, {"x": x}), expected, rtol=1e-5, atol=1e-6)
        grad = model.backward({"x": x}, {"mean": np.ones((len(x), 2))}, ["w"])["w"]
        assert_close(grad, np.einsum("bso,bsi->oi", x @ w.T > 0, x) / steps, rtol=1e-5, atol=1e-6)


def test_the_callers_arrays_are_copied():
    w, constant = np.ones(3, "f"), np.ones(3, "f")
    model = interp.build(lambda w: w + constant, {}, {"w": w})
    w[:], constant[:] = 5, 5
    assert model.run({})["output"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("function", "types", "message"),
    [
        (lambda x: x, {"x": "float32"}, 'the input "x" needs a dtype and a shape'),
        (lambda x: x, {"x": ("float32", [-1])}, 'the input "x" has the size -1'),
        (lambda x: x, {"x": ("real", [1])}, "'real' is not a dtype"),
        (lambda x: (x, x), TYPES, "must return one tensor, or a dict"),
        (lambda x: None, TYPES, "must return tensors, not NoneType"),
        (lambda x: {"x": -x}, TYPES, "a name of its own, which 'x' is not"),
        (lambda x: x + np.ones(4), TYPES, r"cannot broadcast \[batch, steps, 3\] with \[4\]"),
    ],
)
def test_mistakes_are_named(function, types, message):
    with pytest.raises(interp.Error, match=message):
        interp.build(function, types)


def test_a_tensor_belongs_to_one_graph():
    kept = []
    interp.build(lambda x: kept.append(x) or x, TYPES)
    with pytest.raises(interp.ModelError, match="a Tensor of another graph"):
        interp.build(lambda x: x + kept[0], TYPES)
