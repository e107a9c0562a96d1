"""Custom operators that are written with `Tensor`."""

import math

import numpy as np
import onnx
import pytest

import interp
from interp import functions as fn
from tests.helpers import assert_close, f32, i64, node_model, normal, ort_model, run_node

X = f32([[1, -2, 3], [0.5, 0, -1]])


@pytest.fixture
def scale():
    @interp.custom_op("example::Scale")
    def scale(x, *, factor=2.0):
        return x * factor

    return scale


def loaded(op, *inputs, optimize=True, **options):
    proto, feeds = node_model(f"example::{op}", inputs, symbolic=True, **options)
    return interp.load(proto, optimize=optimize), feeds


def test_a_file_finds_the_operator_and_sets_its_attributes(scale):
    assert_close(run_node("example::Scale", X), X * 2, rtol=0, atol=0)
    assert_close(run_node("example::Scale", X, factor=3), X * 3, rtol=0, atol=0)
    assert str(loaded("Scale", X)[0].outputs[0]) == "y0: float32[x0_0, x0_1]"


def test_without_a_backward_the_body_is_differentiated(scale, optimize):
    model, feeds = loaded("Scale", X, factor=3.0, optimize=optimize)
    assert_close(model.backward(feeds, {"y0": X})["x0"], X * 3, rtol=0, atol=0)


def test_a_backward_replaces_the_gradient_of_the_body(optimize):
    @interp.custom_op("example::RoundThrough")
    def round_through(x, *, slope=0.5, unused=1):
        return fn.op("Round", x)

    @round_through.backward
    def _(x, out, grad, *, slope):
        return grad * slope * x

    model, feeds = loaded("RoundThrough", X, optimize=optimize)
    assert_close(model.backward(feeds, {"y0": X})["x0"], X * X / 2, rtol=0, atol=0)
    twice = model.gradient(["y0"]).backward(feeds | {"y0@grad": X}, {"x0@grad": X}, ["x0"])
    assert_close(twice["x0"], X * X / 2, rtol=0, atol=0)


@pytest.mark.parametrize("outputs", [1, 2])
def test_several_inputs_and_outputs(optimize, outputs):
    @interp.custom_op("example::Pair")
    def pair(a, b, bias=None):
        return a * b if bias is None else a * b + bias, a + b

    @pair.backward
    def _(a, b, bias, product, total, d_product, d_total):
        return None, d_product * a + d_total, d_product

    model, feeds = loaded("Pair", X, X[0], outputs=outputs, optimize=optimize)
    assert_close(list(model.run(feeds).values()), [X * X[0], X + X[0]][:outputs], rtol=0, atol=0)
    grads = model.backward(feeds, dict.fromkeys(["y0", "y1"][:outputs], np.ones_like(X)))
    assert_close(list(grads.values()), [X * 0, (X + outputs - 1).sum(0)], rtol=0, atol=0)
    assert_close(run_node("example::Pair", X, X, X), X * X + X, rtol=0, atol=0)


def test_it_is_callable_on_arrays_and_inside_others(scale):
    @interp.custom_op("example::Total")
    def total(*parts, axes: list[int]):
        return sum(scale(part, factor=np.float32(3)) for part in parts).sum(axes)

    assert_close(scale(X), X * 2, rtol=0, atol=0)
    assert_close(total(X, X, axes=[1]), X.sum(1) * 6, rtol=0, atol=0)
    assert_close(run_node("example::Total", X, X, X, axes=[0]), X.sum(0) * 9, rtol=0, atol=0)
    assert scale(np.ones((1100, 1000))).sum() == 2.2e6
    assert not np.shares_memory(scale(X, factor=1), X)


def test_a_loaded_model_keeps_the_definition_that_it_found(scale):
    first, feeds = loaded("Scale", X)
    scale.backward(lambda x, out, grad: grad * 7)
    second, _ = loaded("Scale", X)
    interp.custom_op("example::Scale")(lambda x: x * 5)
    scale.backward(lambda x, out, grad: grad * 9)
    third, _ = loaded("Scale", X)
    found = [m.run_and_backward(feeds, {"y0": np.ones_like(X)}) for m in (first, second, third)]
    assert [(y["y0"][0, 0], g["x0"][0, 0]) for y, g in found] == [(2, 2), (2, 7), (5, 5)]


def test_python_may_need_sizes_as_numbers(optimize):
    interp.custom_op("example::Shrunk")(lambda x: x / math.sqrt(x.shape[0]))
    model, _ = loaded("Shrunk", X, optimize=optimize)
    assert [info.name for info in model.outputs] == ["y0"]
    for x in (normal(4, 2), normal(9, 2)):
        assert_close(model.run({"x0": x})["y0"], x / math.sqrt(len(x)), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([X], {"size": 1, "other": 1}, "unknown attribute other; it takes size, rate"),
        ([X], {}, "lacks the attribute size"),
        ([X], {"size": 1.5}, "needs size to be of type int"),
        ([X], {"size": 1, "rate": "fast"}, "needs rate to be of type"),
        ([X, X], {"size": 1}, "takes at most 1 inputs"),
        ([], {"size": 1}, r"lacks its input 0 \(x\)"),
    ],
)
def test_nodes_are_checked_against_the_signature(inputs, attributes, message):
    @interp.custom_op("example::Checked")
    def checked(x, *, size: int, rate=1):
        return x

    with pytest.raises(interp.Error, match=message):
        loaded("Checked", *inputs, **attributes)
    with pytest.raises(interp.Error, match=f"example::Checked.*{message}"):
        checked(*inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("Relu", lambda x: x, "a domain of its own"),
        ("ai.onnx::Relu", lambda x: x, "a domain of its own"),
        (lambda x: x, None, "a domain of its own"),
        ("com.microsoft::Gelu", lambda x: x, "built in, and cannot be replaced"),
        ("example::Odd", lambda x, *, eval=1: x, "cannot have an attribute called eval"),
        ("example::Odd", 3, "must be a Python function"),
    ],
)
def test_bad_definitions(name, function, message):
    with pytest.raises(interp.ModelError, match=message):
        interp.custom_op(name)(function)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 / 0, r"example::Bad raised ZeroDivisionError \(test_custom_op.py, line \d+"),
        (lambda x: x if x > 0 else -x, "example::Bad raised TypeError.*`where`"),
        (lambda x: None, "example::Bad must return tensors, not NoneType"),
        (lambda x: x @ x, 'Bad producing "y0"'),
    ],
)
def test_a_failure_names_the_operator(function, message, optimize):
    interp.custom_op("example::Bad")(function)
    model, feeds = loaded("Bad", X, optimize=optimize)
    with pytest.raises(interp.Error, match=message):
        model.run(feeds)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda x, grad: grad, "the backward of example::Scale raised TypeError"),
        (lambda x, out, grad: (grad, grad), "for each of 1 inputs, but returns 2"),
        (lambda x, out, grad: grad.transpose(), "the gradient of Scale"),
    ],
)
def test_a_bad_backward_is_named(scale, backward, message, optimize):
    scale.backward(backward)
    model, feeds = loaded("Scale", X, optimize=optimize)
    with pytest.raises(interp.Error, match=message):
        model.backward(feeds, {"y0": X})


def test_saving_writes_local_functions(scale, tmp_path):
    @interp.custom_op("example::Rows")
    def rows(x, w):
        return scale(x * w).reshape(x.shape[0] * 3)[::-1] % 4, x, x.like(1)

    def graph(x, n, w):
        flat, same, _ = rows(scale(scale(x)), w)
        return {"flat": flat, "same": same, "thrice": scale(n, factor=3)}

    types = {"x": ("float32", ["rows", 3]), "n": ("int64", [2])}
    model = interp.build(graph, types, {"w": f32([1, 2, 3])})
    proto = onnx.load(model.save(tmp_path / "m.onnx").file)
    onnx.checker.check_model(proto, full_check=True)
    assert [f.name for f in proto.functions] == ["Scale", "Rows", "Scale_2"]
    assert [weight.name for weight in proto.graph.initializer] == ["w"]
    interp.custom_op("example::Scale")(lambda x: -x)
    feeds = {"x": X, "n": i64([1, 2])}
    expected = list(model.run(feeds).values())
    assert_close(ort_model(proto, feeds), expected, rtol=0, atol=0)
    assert_close(list(interp.load(proto).run(feeds).values()), expected, rtol=0, atol=0)


def test_a_body_with_a_recurrence_has_its_gradient(optimize):
    @interp.custom_op("example::Recur")
    def recur(x, w, r):
        return fn.op("RNN", x, w, r, hidden_size=2)

    def gradients(op, **attributes):
        inputs = normal(3, 1, 2), normal(1, 2, 2), normal(1, 2, 2, seed=1)
        proto, feeds = node_model(op, inputs, **attributes)
        backward = interp.load(proto, optimize=optimize).gradient(["y0"])
        return list(backward.run(feeds | {"y0@grad": normal(3, 1, 1, 2)}).values())

    assert_close(gradients("example::Recur"), gradients("RNN", hidden_size=2))
