"""The example plugin, against NumPy and against gradients worked out by hand."""

import operator as python
from pathlib import Path

import numpy as np
import pytest

import interp
from interp.ops.registry import custom_operators
from interp.tools.plugins import load_plugin
from tests.helpers import assert_close, node_model, run_model

PLUGIN = Path(__file__).parents[2] / "examples" / "classic_operators.py"
FLOATS, INTEGERS = ["float32", "float64"], ["int32", "int64"]
X, Y, VALUE = np.array([[7, -7, 2], [1, 4, -9]]), np.array([[2, 2, 2], [-3, 4, 5]]), 3


def divide(a, b):
    """Integers are truncated."""
    return np.true_divide(a, b).astype(np.result_type(a, b))


ARITHMETIC = {
    "Add": (python.add, lambda a, b: (1, 1)),
    "Subtract": (python.sub, lambda a, b: (1, -1)),
    "Multiply": (python.mul, lambda a, b: (b, a)),
    "Divide": (divide, lambda a, b: (1 / b, -a / b**2)),
}
LOGIC = {"And": python.and_, "Or": python.or_, "Xor": python.xor, "Not": python.invert}
COMPARISONS = {
    "Less": python.lt,
    "LessEqual": python.le,
    "Equal": python.eq,
    "NotEqual": python.ne,
    "Greater": python.gt,
    "GreaterEqual": python.ge,
}
FORMS = ["{}", "{}Scalar", "Scalar{}"]


@pytest.fixture(autouse=True)
def _plugin(_own_operators):
    load_plugin(str(PLUGIN))


def arithmetic_case(name, form, dtype):
    """The model, its feeds, and the two operands."""
    x, y = X.astype(dtype), Y.astype(dtype)
    if form == "{}":
        return *node_model(f"classic::{name}", [x, y[0]], symbolic=True), (x, y[0])
    model = node_model(f"classic::{form.format(name)}", [x], symbolic=True, value=float(VALUE))
    return *model, (x, VALUE) if form == "{}Scalar" else (VALUE, x)


def test_these_are_all():
    names = [form.format(name) for name in ARITHMETIC for form in FORMS] + [*LOGIC, *COMPARISONS]
    assert len(names) == 22
    assert set(custom_operators()) == {f"classic::{name}" for name in names}


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(name, form, dtype):
    proto, feeds, operands = arithmetic_case(name, form, dtype)
    assert_close(run_model(proto, feeds), [ARITHMETIC[name][0](*operands)], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_gradients(name, form, dtype, optimize):
    proto, feeds, operands = arithmetic_case(name, form, dtype)
    seed = (Y / 4).astype(dtype)
    left, right = (seed * slope for slope in ARITHMETIC[name][1](*operands))
    expected = {"{}": [left, right.sum(0)], "{}Scalar": [left], "Scalar{}": [right]}[form]
    grads = interp.load(proto, optimize=optimize).backward(feeds, {"y0": seed})
    assert_close(list(grads.values()), expected, rtol=8 * np.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
@pytest.mark.parametrize("name", LOGIC)
def test_logic(name, dtype):
    inputs = [(x > 2 if dtype == "bool" else x).astype(dtype) for x in (X, Y)]
    inputs = inputs[:1] if name == "Not" else inputs
    results = run_model(*node_model(f"classic::{name}", inputs))
    assert_close(results, [LOGIC[name](*inputs)], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in COMPARISONS for dtype in FLOATS + INTEGERS]
    + [("Equal", "bool"), ("NotEqual", "bool")],
)
def test_comparisons(name, dtype):
    inputs = [(x > 2 if dtype == "bool" else x).astype(dtype) for x in (X, Y)]
    if dtype in FLOATS:
        inputs[0][0, 0] = np.nan
    results = run_model(*node_model(f"classic::{name}", inputs))
    assert_close(results, [COMPARISONS[name](*inputs)], rtol=0, atol=0)
