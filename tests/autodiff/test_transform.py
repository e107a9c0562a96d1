"""The backward pass as a whole: what can be asked of it, what it computes, and how it fails."""

import numpy as np
import onnx
import pytest

import interp
from interp.ops.registry import find_operator
from interp.runtime.backend import Backend
from interp.tools.gradients.gradcheck import check_gradients
from tests.autodiff.examples import ARITHMETIC, LAYOUT, ML, SIGNAL
from tests.helpers import assert_close, f32, i64, node_model, normal, ort_model, parse_model

WEIGHTS = {"w": normal(4, 3), "b": normal(3)}
LAYER = parse_model(
    """layer (float[n, 4] x, float[2] spare) => (float[n, 3] y, float[n, 3] z, int64[n, 1] best) {
        product = MatMul(x, w)
        hidden = Add(product, b)
        y = Tanh(hidden)
        z = Mul(y, hidden)
        best = ArgMax<axis = 1>(y)
    }""",
    **WEIGHTS,
)
FEEDS = {"x": normal(5, 4), "spare": f32([1, 2])}
DY, DZ = normal(5, 3, seed=1), normal(5, 3, seed=2)
HIDDEN = FEEDS["x"] @ WEIGHTS["w"] + WEIGHTS["b"]
Y = np.tanh(HIDDEN)


@pytest.fixture(params=[False, True], ids=["plain", "optimised"])
def load(request):
    return lambda proto: interp.load(proto, optimize=request.param)


def test_inputs_weights_and_intermediates_have_gradients(load):
    grads = load(LAYER).backward(FEEDS, {"y": DY}, ["b", "x", "hidden", "w", "y"])
    slope = DY * (1 - Y * Y)
    assert list(grads) == ["b", "x", "hidden", "w", "y"]
    expected = [slope.sum(0), slope @ WEIGHTS["w"].T, slope, FEEDS["x"].T @ slope, DY]
    assert_close(list(grads.values()), expected)


def test_what_the_outputs_do_not_depend_on_gets_zeros(load):
    grads = load(LAYER).backward(FEEDS, {"hidden": DY}, ["spare", "z"])
    assert_close(list(grads.values()), [f32([0, 0]), np.zeros_like(DY)])


def test_the_default_is_every_input_of_floats(load):
    assert list(load(LAYER).backward(FEEDS, {"y": DY})) == ["x", "spare"]


def test_seeds_add_up_even_where_one_value_feeds_the_other(load):
    values, grads = load(LAYER).run_and_backward(FEEDS, {"y": DY, "z": DZ}, ["hidden"])
    assert_close(list(values.values()), [Y, Y * HIDDEN])
    assert_close(grads["hidden"], (DY + DZ * HIDDEN) * (1 - Y * Y) + DZ * Y)


def test_a_gradient_can_be_differentiated_again_and_again(load):
    model = load(parse_model("g (float[n] x) => (float[n] y) { y = Sin(x) }"))
    x, of = normal(6), "y"
    feeds = {"x": x}
    for expected in (np.cos(x), -np.sin(x), -np.cos(x)):
        model = model.gradient([of], ["x"])
        feeds[model.inputs[-1].name], of = np.ones_like(x), model.outputs[-1].name
        assert_close(model.run(feeds)[of], expected)


def test_second_derivatives_of_weights_agree_with_finite_differences(load):
    first = load(LAYER).gradient(["z"], ["x", "w"])
    report = check_gradients(first, FEEDS | {"z@grad": DZ}, wrt=["x", "w", "b", "z@grad"])
    assert report.passed, str(report)


def test_one_model_serves_every_way_of_broadcasting():
    proto = parse_model(
        """g (float[a, b] x, float[c, d] y, float[e] z) => (float[p, q] out) {
            product = Mul(x, y)
            top = Max(product, z)
            out = Div(top, y)
        }"""
    )
    plain, planned = interp.load(proto, optimize=False), interp.load(proto)
    for shapes in [
        ((2, 3), (2, 3), (3,)),
        ((1, 3), (2, 1), (1,)),
        ((1, 1), (1, 1), (1,)),
        ((4, 1), (1, 1), (5,)),
        ((0, 3), (1, 3), (3,)),
        ((4, 5), (4, 5), (5,)),
    ]:
        feeds = {
            name: normal(*shape, seed=ord(name)) for name, shape in zip("xyz", shapes, strict=True)
        }
        seeds = {"out": normal(*np.broadcast_shapes(*shapes))}
        grads = list(planned.backward(feeds, seeds).values())
        assert tuple(grad.shape for grad in grads) == shapes
        assert_close(grads, list(plain.backward(feeds, seeds).values()))
        assert check_gradients(planned, feeds).passed


def as_real_models_have_it(example):
    """The model, with symbolic sizes and constants to steer it, and its feeds with the seed."""
    steering = [i for i, x in enumerate(example.inputs) if x is not None and x.dtype.kind != "f"]
    options = {"symbolic": True, "constants": steering} | example.options
    proto, feeds = node_model(example.op, example.inputs, **options)
    results = interp.load(proto, optimize=False).run(feeds)
    of = next(name for name, y in results.items() if y.dtype.kind == "f")
    return proto, of, feeds | {f"{of}@grad": normal(*results[of].shape)}


EXAMPLES = [
    pytest.param(example, id=example.op)
    for example in (*ARITHMETIC, *LAYOUT, *SIGNAL, *ML)
    if not example.op.startswith("interp::") and example.op != "Dropout"
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_rules_hold_for_symbolic_sizes(example):
    proto, of, feeds = as_real_models_have_it(example)
    expected = interp.load(proto, optimize=False).gradient([of]).run(feeds)
    actual = interp.load(proto).gradient([of]).run(feeds)
    assert_close(list(actual.values()), list(expected.values()))


def planned_operators(model, monkeypatch, *arguments):
    names = []
    lower = type(model.backend).lower

    def recording(backend: Backend, graph, *others):
        names.extend(node.op.name for node in graph.nodes)
        return lower(backend, graph, *others)

    monkeypatch.setattr(type(model.backend), "lower", recording)
    model.backward(*arguments)
    return names


@pytest.mark.parametrize(
    ("of", "wrt", "products", "tangents"),
    [("hidden", ["b"], 0, 0), ("hidden", ["x"], 1, 0), ("y", ["w"], 2, 1), ("y", ["x", "w"], 3, 1)],
)
def test_only_what_is_needed_is_computed(monkeypatch, of, wrt, products, tangents):
    names = planned_operators(interp.load(LAYER), monkeypatch, FEEDS, {of: DY}, wrt)
    assert (names.count("MatMul"), names.count("Tanh")) == (products, tangents)
    assert not {"ArgMax", "Pullback"} & set(names)


def test_the_transform_is_made_once():
    model = interp.load(LAYER)
    assert model.gradient(["y"], ["w"]) is model.gradient(["y"], ["w"])


def test_an_operator_without_a_gradient_is_named_only_if_it_is_in_the_way(load, monkeypatch):
    monkeypatch.delattr(find_operator("Tanh"), "grad")
    with pytest.raises(interp.UnsupportedError, match=r'Tanh producing "y".*no gradient'):
        load(LAYER).backward(FEEDS, {"z": DZ}, ["x"])
    assert_close(load(LAYER).backward(FEEDS, {"z": DZ}, ["y"])["y"], DZ * HIDDEN)


def test_an_input_without_a_gradient_is_named(load):
    proto, feeds = node_model("BitCast", [np.float16([1])], to=onnx.TensorProto.BFLOAT16, opset=26)
    with pytest.raises(interp.UnsupportedError, match="BitCast has no gradient for its input 0"):
        load(proto).backward(feeds, {"y0": [1.0]})


@pytest.mark.parametrize(
    ("seeds", "wrt", "error", "message"),
    [
        ({"y": DY}, ["hiden"], interp.InputError, 'did you mean "hidden"'),
        ({"y": DY}, ["best"], interp.InputError, "only floats have gradients"),
        ({"best": i64([[0]] * 5)}, ["x"], interp.InputError, "only floats have gradients"),
        ({"y": DY}, [], interp.InputError, "wrt must name"),
        ({}, ["x"], interp.InputError, "not empty"),
        ({"y": DY[:, :2]}, ["x"], interp.InputError, "y@grad"),
        ({"y": DY[:1]}, ["x"], interp.InputError, 'n is 5 in "x", but 1 in "y@grad"'),
    ],
)
def test_a_bad_request_says_what_is_wrong(load, seeds, wrt, error, message):
    with pytest.raises(error, match=message):
        load(LAYER).backward(FEEDS, seeds, wrt)


def test_a_saved_gradient_runs_in_onnx_runtime_at_any_size(tmp_path):
    proto = parse_model(
        """g (int64[n, t] ids, float[n, t, 4] x) => (float[n, 4] y) {
            embedded = Gather(table, ids)
            summed = Add(embedded, x)
            active = Gelu(summed)
            first = Gather<axis = 1>(active, zero)
            odd = Slice(active, one, end, one, two)
            top = ReduceMax<keepdims = 0>(odd, one)
            y = Mul(first, top)
        }""",
        table=normal(6, 4),
        zero=i64(0),
        one=i64([1]),
        two=i64([2]),
        end=i64([2**63 - 1]),
    )
    gradient = interp.load(proto).gradient(["y"], ["x", "table"])
    gradient.save(tmp_path / "gradient.onnx")
    saved = onnx.load(tmp_path / "gradient.onnx")
    onnx.checker.check_model(saved, full_check=True)
    for n, t in [(1, 2), (3, 5), (2, 8)]:
        feeds = {
            "ids": i64(np.arange(n * t) % 5).reshape(n, t),
            "x": normal(n, t, 4),
            "y@grad": normal(n, 4),
        }
        assert_close(ort_model(saved, feeds), list(gradient.run(feeds).values()))
