"""The gradient of a tensor that a loop gathers from is scattered once, not in each iteration."""

import numpy as np
import pytest

import interp
from interp.ops.layout.gather_gradient import GatherGradient
from tests.autodiff.node_checks import assert_passes
from tests.helpers import assert_close, i64, normal, ort_model, parse_model
from tests.saving import checked_save

LOOPS = {
    "by the counter": """last, y = Loop(n, "", h) <body = b (i, k, s) => (k, t, u) {
        row = Gather(x, i) p = Mul(s, row) t = Tanh(p) u = Sin(row) }>""",
    "twice, along axis 1": """last, y = Loop(n, "", h) <body = b (i, k, s) => (k, t, u) {
        j = Mod(i, three) pair = Sub(j, offsets) u = Gather <axis = -1> (x, pair)
        row = Gather(x, j) t = Mul(s, row) }>""",
    "by a scan input": """ids = Range(zero, n, one) last, y = Scan(h, ids) <num_scan_inputs = 1,
        scan_input_directions = [1], body = b (s, id) => (t, u) {
        j = Div(id, three) u = Gather(x, j) p = Mul(s, u) t = Sin(p) }>""",
}
DENSE = {
    "with another reader": """last, y = Loop(n, "", h) <body = b (i, k, s) => (k, t, u) {
        row = Gather(x, i) t = Mul(s, row) u = Sin(x) }>""",
    "with ever more indices": """last, y = Loop(n, "", h) <body = b (i, k, s) => (k, t, u) {
        ids = Range(zero, i, one) rows = Gather(x, ids) u = ReduceSum(rows) t = Sin(s) }>""",
}


def load(name, **options):
    text = f"g (int64 n, float[m, 3] x, float[3] h) => (last, y) {{ {(LOOPS | DENSE)[name]} }}"
    numbers = {"zero": 0, "one": 1, "three": 3, "offsets": [[0, 1]]}
    return interp.load(parse_model(text, **{k: i64(v) for k, v in numbers.items()}), **options)


def feeds_for(n):
    return {"n": i64(n), "x": normal(6, 3), "h": normal(3)}


@pytest.mark.parametrize("name", LOOPS | DENSE)
def test_the_gradient_and_its_own_are_right(name, tmp_path):
    model, feeds = load(name), feeds_for(5)
    assert_passes(model, feeds)
    gradient = model.gradient(["last", "y"])
    feeds |= {f"{k}@grad": normal(*y.shape, seed=1) for k, y in model.run(feeds).items()}
    assert_passes(interp.Model(gradient.source, "cpu", 1, optimize=False), feeds)
    saved = checked_save(gradient, tmp_path)
    assert_close(ort_model(saved, feeds), list(gradient.run(feeds).values()))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", LOOPS)
def test_no_iterations_give_zeros(name, optimize):
    model, feeds = load(name, optimize=optimize), feeds_for(0)
    assert_close(model.backward(feeds, model.run(feeds))["x"], np.zeros((6, 3), np.float32))


@pytest.mark.parametrize("name", LOOPS)
def test_each_gather_scatters_once(name, monkeypatch):
    calls, original = [], GatherGradient.eval
    monkeypatch.setattr(GatherGradient, "eval", lambda *given: calls.append(1) or original(*given))
    model, feeds = load(name, optimize=False), feeds_for(5)
    model.backward(feeds, model.run(feeds))
    assert len(calls) == LOOPS[name].count("Gather")
