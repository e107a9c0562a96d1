"""A model that is saved, converted or pickled keeps its gradient, or refuses to give one."""

import math
import pickle

import numpy as np
import onnx
import pytest

import interp
from interp import functions as fn
from tests.autodiff.examples import example
from tests.helpers import assert_close, f32, i64, normal, ort_model, parse_model
from tests.saving import checked_save

X, DY = normal(4, 3), normal(4, 3, seed=1)
TYPES = {"x": ("float32", ["n", 3])}


@pytest.fixture
def rounding():
    """The straight-through estimator, whose body has a gradient of 0."""

    @interp.custom_op("example::Rounding")
    def rounding(x, step, *, gain=2.0):
        return fn.op("Round", x / step) * step, (x > 0).astype("int64")

    @rounding.backward
    def _(x, step, y, signs, dy, _, *, gain):
        return dy * gain, dy * y

    return rounding


def gradients(model, wrt=("x",), x=X, dy=DY):
    return list(model.backward({"x": x}, {"output": dy}, wrt).values())


def test_the_backward_function_is_restored(rounding, optimize, tmp_path):
    @interp.custom_op("example::Outer")
    def outer(x, step):
        return rounding(x, step, gain=3.0)[0] * x

    weights = {"step": f32([0.5, 0.25, 1])}
    model = interp.build(lambda x, step: outer(rounding(x, step)[0], step), TYPES, weights)
    expected, y = gradients(model, ["x", "step"]), model.run({"x": X})["output"]
    for _ in range(2):  # A restored function is saved again.
        proto = checked_save(model, tmp_path)
        assert_close(ort_model(proto, {"x": X}), [y])
        model = pickle.loads(pickle.dumps(interp.load(proto, optimize=optimize)))
        assert_close(model.run({"x": X})["output"], y)
        assert_close(gradients(model, ["x", "step"]), expected)
        assert gradients(model, x=X[:0], dy=DY[:0])[0].shape == (0, 3)
        assert [weight.name for weight in model.source.weights] == ["step"]


def test_it_is_restored_in_a_loop(rounding, optimize, tmp_path):
    proto = parse_model(
        """g (float[n, 3] x) => (float[n, 3] output) {
            output = Loop(three, "", x) <body = b (i, k, v) => (k, w) {
                w = example.Rounding(v, step)
            }>
        }""",
        three=i64(3),
        step=f32(0.5),
    )
    saved = checked_save(interp.load(proto), tmp_path)
    assert_close(gradients(interp.load(saved, optimize=optimize)), [8 * DY])


def sorted_arrays(dy):
    return interp.custom_op("example::Sort", shapes=lambda x: x)(lambda x: np.sort(x, 0))(dy)


@pytest.mark.parametrize(
    ("backward", "reason"),
    [
        (sorted_arrays, "function of arrays"),
        (lambda dy: dy / math.sqrt(dy.shape[0]), "only the run can tell"),
    ],
)
def test_one_that_cannot_be_saved_is_refused(backward, reason, optimize, tmp_path):
    double = interp.custom_op("example::Double")(lambda x: x * 2)
    double.backward(lambda x, y, dy: backward(dy))
    proto = checked_save(interp.build(lambda x: double(x) * 1, TYPES), tmp_path)
    model = interp.load(proto, optimize=optimize)
    assert_close([model.run({"x": X})["output"]], ort_model(proto, {"x": X}))
    with pytest.raises(interp.UnsupportedError, match=f"could not be saved.*{reason}"):
        gradients(model)


def test_a_backward_function_may_call_its_own_operator(tmp_path):
    flip = interp.custom_op("example::Flip")(lambda x: x * 2)
    flip.backward(lambda x, y, dy: -flip(dy))
    model = interp.load(checked_save(interp.build(lambda x: flip(x) * 1, TYPES), tmp_path))
    assert_close(gradients(model), [-2 * DY])
    with pytest.raises(interp.UnsupportedError, match="another backward function"):
        model.gradient(["output"]).backward({"x": X, "output@grad": DY}, {"x@grad": X})


def test_a_damaged_backward_function_is_refused(rounding, tmp_path):
    proto = checked_save(interp.build(lambda x: rounding(x, 0.5)[0], TYPES), tmp_path)
    proto.functions[0].attribute_proto[0].g.output.pop()
    with pytest.raises(interp.ModelError, match="does not fit"):
        interp.load(proto)


def test_a_pickle_never_takes_another_definition(rounding):
    model = interp.build(lambda x: rounding(x, 0.5)[0], TYPES)
    content = pickle.dumps(model)
    interp.custom_op("example::Rounding")(lambda x, step, *, gain=2.0: x)
    with pytest.raises(interp.ModelError, match="defined again"):
        pickle.dumps(model)
    with pytest.raises(interp.ModelError, match="backward function in only one"):
        pickle.loads(content)


TIED = f32([[1, 1, 0], [0, 2, 0]])


@pytest.mark.parametrize(
    "case",
    [
        *(example(f"paddle::elementwise_{name}", TIED, f32([1, 2, 0])) for name in ("max", "min")),
        *(example(f"paddle::reduce_{k}", TIED, i64([1]), constants=[1]) for k in ("max", "min")),
        *(example(op, TIED, opset=29) for op in ("Log1p", "Expm1")),
    ],
    ids=lambda case: case.op,
)
def test_converting_keeps_the_gradient_at_ties_and_zeros(case, tmp_path):
    model, feeds = case.model()
    seeds = {"y0": np.ones_like(model.run(feeds)["y0"])}
    saved = interp.load(checked_save(model, tmp_path))
    assert_close(*(list(each.backward(feeds, seeds).values()) for each in (saved, model)))


def test_saving_keeps_what_the_file_says_about_itself(tmp_path):
    proto = parse_model("scorer (float[2] x) => (float[2] y) { y = Neg(x) }")
    proto.domain, proto.model_version, proto.graph.doc_string = "org.example", 7, "It negates."
    onnx.helper.set_model_props(proto, {"empty": ""})
    saved = checked_save(interp.load(proto), tmp_path)
    assert (saved.domain, saved.model_version, saved.graph.name) == ("org.example", 7, "scorer")
    assert saved.graph.doc_string == "It negates."
    assert "empty" in [entry.key for entry in saved.metadata_props]
