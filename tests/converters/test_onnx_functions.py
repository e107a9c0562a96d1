import numpy as np
import onnx.parser
import pytest

import interp
from tests.helpers import assert_close, f32, run_model

X = f32([[1, -2], [-3, 4]])
IMPORTS = 'opset_import: ["": 18, "my": 1]'


def with_functions(nodes, *functions):
    """A function that brings no header gets that of the domain `my`."""
    header = f'<domain: "my", {IMPORTS}>'
    defined = " ".join(text if text.startswith("<") else f"{header} {text}" for text in functions)
    return onnx.parser.parse_model(
        f"<ir_version: 10, {IMPORTS}> g (float[2, 2] x) => (y) {{ {nodes} }} {defined}"
    )


LEAK = "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
BARE = "Bare <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
OUTER = "Outer <s> (a) => (b) { t = my.Leak <slope: float = @s> (a) b = Neg(t) }"
LIMIT = "Limit (a, low, high) => (b) { b = Clip(a, low, high) }"
PAIR = "Pair (a) => (b, c) { b = Neg(a) c = Abs(a) }"
PICK = """Pick <k> (a, absent) => (b) {
    c = Constant <value = bool {1}> ()
    b = If(c) <
        then_branch = t () => (u) { v = Clip(a, absent) u = my.Leak <slope: float = @k> (v) },
        else_branch = e () => (u) { u = Neg(a) }
    >
}"""


def leaky(slope):
    return np.where(X < 0, X * np.float32(slope), X)


@pytest.mark.parametrize(
    ("nodes", "functions", "expected"),
    [
        ("y = my.Leak <slope = 2.0> (x)", [LEAK], leaky(2)),
        ("y = my.Leak(x)", [LEAK], leaky(0.5)),
        ("y = my.Bare(x)", [BARE], leaky(0.01)),
        ("b = my.Leak(x) y = my.Leak(b)", [LEAK], leaky(0.25)),
        ("y = my.Outer <s = 3.0> (x)", [OUTER, LEAK], -leaky(3)),
        ("y = my.Outer(x)", [OUTER, LEAK], -leaky(0.5)),
        (
            'h = Constant <value_float = 0.0> () y = my.Limit(x, "", h)',
            [LIMIT],
            leaky(1).clip(max=0),
        ),
        ("y = my.Limit(x)", [LIMIT], X),
        ('"", y = my.Pair(x)', [PAIR], abs(X)),
        ("y = my.Pair(x)", [PAIR], -X),
        ("y = my.Same(x)", ["Same (a) => (a) {}"], X),
        ("y = my.Pick <k = 4.0> (x)", [PICK, LEAK], leaky(4)),
        ("y = Neg(x)", ["Unused (a) => (b) { b = my.Nowhere(a) }"], -X),
    ],
)
def test_calls(nodes, functions, expected):
    assert_close(run_model(with_functions(nodes, *functions), {"x": X}), [expected])


def test_overloads():
    proto = with_functions(
        "t = my.F:neg(x) y = my.F:relu(t)",
        f'<domain: "my", overload: "neg", {IMPORTS}> F (a) => (b) {{ b = Neg(a) }}',
        f'<domain: "my", overload: "relu", {IMPORTS}> F (a) => (b) {{ b = Relu(a) }}',
    )
    assert_close(run_model(proto, {"x": X}), [np.maximum(-X, 0)])


def test_a_function_has_its_own_opset():
    old = '<domain: "my", opset_import: ["": 11]> F (a) => (b) { b = Unsqueeze <axes = [0]> (a) }'
    assert_close(run_model(with_functions("y = my.F(x)", old), {"x": X}), [X[None]])


def test_a_value_inside_a_function_does_not_hide_one_of_the_graph():
    proto = with_functions('"y/b" = Abs(x) y = my.Pair("y/b")', PAIR)
    assert_close(interp.load(proto).run({"x": X}, ["y/b"])["y/b"], abs(X))


DOUBLING = [f"F{i} (a) => (b) {{ t = my.F{i + 1}(a) b = my.F{i + 1}(t) }}" for i in range(30)]


@pytest.mark.parametrize(
    ("nodes", "functions", "message"),
    [
        ("y = my.F(x)", ["F (a) => (b) { b = my.F(a) }"], "never end"),
        (
            "y = my.F(x)",
            ["F (a) => (b) { b = my.G(a) }", "G (a) => (b) { b = my.F(a) }"],
            "never end",
        ),
        ("y = my.F0(x)", [*DOUBLING, "F30 (a) => (b) { b = Neg(a) }"], "INTERP_MAX_NODES"),
        ("y = my.F(x)", ["F (a) => (b) { b = Add(a, x) }"], '"x", which nothing defines'),
        ("y = my.Pair(x, x)", [PAIR], "at most 1 inputs"),
        ("y, z, w = my.Pair(x)", [PAIR], "gives only 2"),
        ("y = my.F(x)", ["F (a) => (b) { b = my.Nowhere(a) }"], "my::Nowhere"),
    ],
)
def test_bad_functions(nodes, functions, message):
    with pytest.raises(interp.Error, match=message):
        interp.load(with_functions(nodes, *functions))
