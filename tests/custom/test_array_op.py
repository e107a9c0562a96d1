"""Custom operators that are a NumPy or numba function and a shape rule."""

import numba
import numpy as np
import pytest

import interp
from tests.helpers import assert_close, f32, node_model, run_node

X = f32([[3, -2, 1], [0.5, 0, -1]])


@pytest.fixture
def sort():
    def types(x, *, axis):
        return x, ("int64", x.shape)

    @interp.custom_op("example::Sort", shapes=types)
    def sort(x, *, axis=-1):
        return np.sort(x, axis), np.argsort(x, axis)

    return sort


def sorted_twice(sort, optimize=True):
    types = {"x": ("float32", ["n", 3])}
    return interp.build(lambda x: sort(x * 2)[0] + 1, types, optimize=optimize)


def test_values_and_types(sort):
    results = run_node("example::Sort", X, outputs=2, axis=0)
    assert_close(results, [np.sort(X, 0), np.argsort(X, 0)], rtol=0, atol=0)
    assert str(sorted_twice(sort).outputs[0]) == "output: float32[n, 3]"
    assert sort(X)[1].tolist() == [[1, 2, 0], [2, 1, 0]]


def test_a_size_may_depend_on_data(optimize):
    @interp.custom_op("example::Positive", shapes=lambda x: (x.dtype, [None]))
    def positive(x):
        return x[x > 0]

    def mean(x):
        kept = positive(x)
        return kept.sum() / kept.shape[0]

    model = interp.build(mean, {"x": ("float32", [2, 3])}, optimize=optimize)
    assert [model.run({"x": x})["output"] for x in (X, -X)] == [1.5, 1.5]
    assert model.run({"x": X - 2})["output"] == 1


def test_a_numba_function():
    @interp.custom_op("example::Decay", shapes=lambda x: x)
    @numba.njit
    def decay(x, *, rate=0.5):
        y = x.copy()
        for i in range(1, len(y)):
            y[i] += rate * y[i - 1]
        return y

    assert decay(f32([4, 0, 1])).tolist() == [4, 2, 2]
    assert run_node("example::Decay", f32([4, 0, 1]), rate=0.25).tolist() == [4, 1, 1.25]


def test_its_backward_takes_arrays(sort, optimize):
    with pytest.raises(interp.UnsupportedError, match=r"Sort.*has no gradient"):
        sorted_twice(sort, optimize).backward({"x": X}, {"output": X})

    @sort.backward
    def _(x, values, order, grad, _, *, axis):
        return np.take_along_axis(grad, np.argsort(order, axis), axis)

    grads = sorted_twice(sort, optimize).backward({"x": X}, {"output": f32([[1, 2, 3]] * 2)})
    assert grads["x"].tolist() == [[6, 2, 4], [6, 4, 2]]
    sort.backward(lambda x, *rest: x[0])
    with pytest.raises(interp.Error, match=r"backward of example::Sort returns float32\[3\], but"):
        sorted_twice(sort, optimize).backward({"x": X}, {"output": X})


def overwrite(x):
    x[0] = 0
    return x


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (lambda x: x.T, lambda x: x, r"returns float32\[3, 2\], but must return float32\[2, 3\]"),
        (lambda x: x > 0, lambda x: x, r"returns bool\[2, 3\], but"),
        (lambda x: (x, x), lambda x: x, "returns 2 results, but its shape rule gives 1"),
        (lambda x: "x", lambda x: x, "must return tensors, not str"),
        (lambda x: x, lambda x: x.shape, r"must return \(dtype, shape\)"),
        (lambda x: x, lambda x: x.size_of, "raised AttributeError"),
        (overwrite, lambda x: x, "raised ValueError.*read-only"),
    ],
)
def test_results_are_checked_against_the_rule(function, shapes, message, optimize):
    interp.custom_op("example::Bad", shapes=shapes)(function)
    proto, feeds = node_model("example::Bad", [X])
    with pytest.raises(interp.Error, match=f"example::Bad {message}"):
        interp.load(proto, optimize=optimize).run(feeds)


def test_saving_refuses_it_by_name(sort, tmp_path):
    with pytest.raises(interp.UnsupportedError, match="example::Sort: it is a Python function"):
        sorted_twice(sort).save(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
