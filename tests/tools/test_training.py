"""Fine-tuning."""

import numpy as np
import onnx
import pytest

import interp
from interp import functions as fn
from interp.runtime import plan
from tests.helpers import assert_close, normal, ort_model, parse_model

X, Y = normal(8, 3, dtype="f8"), normal(8, 2, dtype="f8")
W, B = normal(3, 2, dtype="f8"), normal(2, dtype="f8")
TARGETS = {"target": ("float64", ["n", 2])}
DATA = {"x": X, "target": Y}


def linear(optimize=True):
    text = "g (double[n, 3] x) => (double[n, 2] y, double[2] z) {p = MatMul(x, w) y = Add(p, b) z = Neg(c)}"  # noqa: E501
    return interp.load(parse_model(text, w=W, b=B, c=B), optimize=optimize)


def squared_error(value):
    return ((value("y") - value("target")) ** 2).sum() / value("x").shape[0]


def sgd(w, grad, state, rate, count):
    state["v"] = 0.9 * state.get("v", 0) + grad + 0.1 * w
    return w - rate * state["v"]


def adamw(w, grad, state, rate, count):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * grad
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * grad**2
    spread = np.sqrt(state["v"] / (1 - 0.999**count)) + 1e-8
    return w * (1 - rate * 0.01) - rate * state["m"] / (1 - 0.9**count) / spread


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("optimizer", "by_hand"),
    [(interp.SGD(0.05, momentum=0.9, weight_decay=0.1), sgd), (interp.AdamW(0.05), adamw)],
)
def test_steps_follow_the_formulas(optimizer, by_hand, optimize):
    trainer = interp.Trainer(linear(optimize), squared_error, ["w"], optimizer, TARGETS)
    w, state = W, {}
    for count, rate in enumerate([None, None, 0.01, 0.2], start=1):
        error = X @ w + B - Y
        assert trainer.step(DATA, rate) == pytest.approx((error**2).sum() / 8, rel=1e-12)
        w = by_hand(w, X.T @ error / 4, state, rate or 0.05, count)
    assert_close(trainer.weights["w"], w, rtol=1e-10, atol=0)


def test_a_classifier_learns_in_one_plan_and_the_original_stays(monkeypatch, tmp_path):
    x = normal(300, 4)
    labels = (x[:, 0] * x[:, 1] > 0).astype(np.int64)
    weights = {"w1": normal(4, 16), "b1": normal(16), "w2": normal(16, 2)}
    model = interp.build(
        lambda x, w1, b1, w2: fn.tanh(x @ w1 + b1) @ w2, {"x": ("float32", ["n", 4])}, weights
    )
    before = model.run({"x": x})["output"]
    trainer = interp.Trainer(
        model,
        lambda value: fn.cross_entropy(value("output"), value("label")),
        {**weights, "w2": np.zeros((16, 2))},
        interp.AdamW(0.05),
        {"label": ("int64", ["batch"])},
    )
    assert trainer.step({"x": x[:50], "label": labels[:50]}) == pytest.approx(np.log(2))
    early = trainer.model()
    with monkeypatch.context() as patch:
        patch.setattr(plan, "plan_segment", lambda *_: pytest.fail("planned again"))
        for step in range(150):
            trainer.step({"x": x[step:], "label": labels[step:]}, learning_rate=0.05 - step / 4000)
    tuned = trainer.model()
    scores = tuned.run({"x": x})["output"]
    assert (scores.argmax(1) == labels).mean() > 0.95
    assert abs(early.run({"x": x})["output"]).max() < 1
    assert_close(model.run({"x": x})["output"], before, rtol=0, atol=0)
    saved = onnx.load(tuned.save(tmp_path / "m.onnx").file)
    assert [value.name for value in saved.graph.input] == ["x"]
    assert_close(ort_model(saved, {"x": x}), [scores], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": ["ww"]}, 'no value "ww" .did you mean "w"'),
        ({"weights": ["p"]}, '"p" is not a weight'),
        ({"weights": ["c"]}, 'the loss does not depend on "c"'),
        ({"weights": []}, "must name a weight"),
        ({"weights": {"w": np.ones(3)}}, 'the weight "w" must have rank 2'),
        ({"loss": lambda value: value("y")}, "the loss: must be a Tensor of one float"),
        ({"targets": None}, 'the loss: the model has no value "target"'),
        ({"targets": {"y": TARGETS["target"]}}, "a name of its own, which 'y' is not"),
    ],
)
def test_mistakes_are_named(changes, message):
    arguments = {"loss": squared_error, "weights": ["w"], "targets": TARGETS} | changes
    with pytest.raises(interp.Error, match=message):
        interp.Trainer(linear(), optimizer=interp.SGD(0.1), **arguments)


def test_a_step_that_fails_changes_nothing():
    trainer = interp.Trainer(linear(), squared_error, "w", interp.SGD(0.1), TARGETS)
    for data in ({"x": X}, DATA | {"w": W}, DATA | {"target": Y[:3]}):
        with pytest.raises(interp.Error, match="target"):
            trainer.step(data)
    with pytest.raises(interp.InputError, match="learning_rate=nan"):
        trainer.step(DATA, learning_rate=np.nan)
    assert_close(trainer.weights["w"], W, rtol=0, atol=0)


def test_settings_are_checked():
    for make in (lambda: interp.SGD(-1), lambda: interp.SGD(np.nan), lambda: interp.AdamW(beta2=1)):
        with pytest.raises(interp.InputError, match="must be"):
            make()


@pytest.mark.models
def test_the_example_retrains_the_bundled_model(tmp_path, capsys):
    from examples import retrain_digits

    model = retrain_digits.main(str(tmp_path / "m.onnx"))
    assert float(capsys.readouterr().out.split("%")[0].split()[-1]) < 30
    _, images, _, answers = retrain_digits.digits()
    results = list(model.run({"image": images}).values())
    assert (results[0] == answers).mean() > 0.9
    theirs = ort_model(onnx.load(tmp_path / "m.onnx"), {"image": images})
    assert_close(theirs, results, rtol=1e-4, atol=1e-5)


def test_a_model_and_an_optimizer_must_be_made_first():
    with pytest.raises(interp.InputError, match=r"interp\.load"):
        interp.Trainer("model.onnx", squared_error, "w", interp.SGD(0.1), TARGETS)
    for optimizer in (interp.SGD, "sgd"):
        with pytest.raises(interp.InputError, match="an optimizer is made"):
            interp.Trainer(linear(), squared_error, "w", optimizer, TARGETS)
