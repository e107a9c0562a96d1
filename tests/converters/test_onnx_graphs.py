import contextlib

import numpy as np
import pytest
from onnx import TensorProto, helper

import interp
from tests.helpers import assert_close, f32, i64, normal, parse_model, run_model

X = f32([1, -2])


@pytest.mark.parametrize("spelling", [-1, "?", "", "-1", "None", None])
def test_unknown_dims_need_not_be_equal(spelling):
    proto = parse_model("g (x, z) => (y) { y = Concat <axis = 0> (x, z) }")
    for info in proto.graph.input:
        info.CopyFrom(helper.make_tensor_value_info(info.name, TensorProto.FLOAT, [spelling] * 2))
    x, z = normal(1, 2), normal(3, 2)
    for optimize in (False, True):
        assert_close(
            interp.load(proto, optimize=optimize).run({"x": x, "z": z})["y"], np.vstack([x, z])
        )
    assert len({dim for info in interp.load(proto).inputs for dim in info.shape}) == 4


@pytest.mark.parametrize("declared", ["float[] x", "x"])
def test_an_input_may_lack_its_shape_or_its_type(declared):
    assert_close(run_model(parse_model(f"g ({declared}) => (y) {{ y = Neg(x) }}"), {"x": X}), [-X])


def test_declared_shapes_of_results_are_only_hints():
    proto = parse_model("g (float[2] x) => (float[7, 7] y) <float[9] t> { t = Neg(x) y = Abs(t) }")
    assert_close(run_model(proto, {"x": X}), [abs(X)])
    assert interp.load(proto).outputs[0].shape == (2,)


@pytest.mark.parametrize("name", ["/a/b:0", "a.b c", "17", "?", "é\n", "%0"])
def test_names_hold_any_character(name):
    proto = parse_model("g (float[n] x) => (y) { t = Neg(x) y = Abs(t) }")
    first, second = proto.graph.node
    proto.graph.input[0].name = first.input[0] = name
    first.output[0] = second.input[0] = name * 2
    assert_close(interp.load(proto).run({name: X}, [name * 2])[name * 2], -X)


def test_the_ir_version_and_the_opset_may_be_newer_than_any_known():
    proto = parse_model("g (float[2] x) => (y) { y = Neg(x) }", opset=99)
    proto.ir_version = 99
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    assert_close(run_model(proto, {"x": X}), [-X])


def test_an_output_may_be_an_input_or_a_weight_or_be_listed_twice():
    proto = parse_model("g (float[2] x) => (x, w, y, y) { y = Neg(x) }", w=i64(3))
    assert_close(run_model(proto, {"x": X}), [X, i64(3), -X])


BRANCHING = "If(c) <then_branch = t () => (a) {{ a = {} }}, else_branch = e () => (x) {{}}>".format
NESTED = f"t = Abs(x) w = {BRANCHING('Neg(t)')}"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Neg(u) u = Abs(t) t = Neg(x)",
        f"y = {BRANCHING('Neg(late)')} late = Abs(x)",
        f"t = Abs(x) y = {BRANCHING(BRANCHING('Neg(t)'))}",
        f"y = Loop(one, c, x) <body = b (i, k, x) => (k, w) {{ {NESTED} }}>",
    ],
    ids=["unsorted", "captured before it is made", "captured twice over", "shadowed"],
)
def test_names_are_found_wherever_they_are_defined(nodes):
    proto = parse_model(f"g (bool c, float[2] x) => (y) {{ {nodes} }}", one=i64(1))
    assert_close(run_model(proto, {"c": np.array(True), "x": X}), [-abs(X)])


def test_a_long_chain_in_reverse():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(1500)))
    model = interp.load(parse_model(f"g (float[2] v0) => (v1500) {{ {nodes} }}"), optimize=False)
    assert_close(model.run({"v0": X})["v1500"], X)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(y)", "its own result"),
        ("y = Neg(t) t = Abs(y)", "its own result"),
        (f"y = {BRANCHING('Neg(y)')}", "its own result"),
        ("y = Neg(nowhere)", '"nowhere", which nothing defines'),
        ("t = Neg(x)", '"y", which nothing defines'),
        (f"t = {BRANCHING('Neg(x)')} y = Neg(a)", '"a", which nothing defines'),
        ("y = Neg(x) y = Abs(x)", "a second time"),
        ("y = Neg(x, x)", "at most 1"),
        ("y = Add(x)", "lacks its input"),
        ("y = Concat(x)", "lacks the attribute axis"),
        ("y = Concat <axis = 0.5> (x)", "axis to be of type int"),
        ("y = Concat <axis = 0, axis = -1> (x)", "axis twice"),
        ("y = Neg <speed = 1> (x)", "unknown attribute speed"),
        ("y = Constant()", "exactly one"),
        ("y = Constant <value = 1> ()", "malformed value"),
    ],
)
def test_invalid_graphs(nodes, message):
    with pytest.raises(interp.Error, match=message):
        interp.load(parse_model(f"g (bool c, float[2] x) => (y) {{ {nodes} }}"))


def test_unknown_operators_are_listed_at_once():
    nodes = f"t = Foo(x) u = Foo(t) v = acme.Bar(u) w = interp.Dims() y = {BRANCHING('Baz(v)')}"
    with pytest.raises(interp.UnsupportedError) as caught:
        interp.load(parse_model(f"g (bool c, float[2] x) => (y) {{ {nodes} }}"))
    assert "Baz (1×), Foo (2×), acme::Bar (1×), interp::Dims (1×)" in str(caught.value)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("t = Neg(w) y = Sub(x, t)", 18),
        (f"y = {BRANCHING('Add(x, w)')}", 18),
        ("y = Add <broadcast = 1, axis = 0> (x, w)", 6),
        ("t = Softmax <axis = 0> (w) u = Log(t) v = Sub(u, u) s = Add(v, w) y = Add(x, s)", 11),
    ],
)
def test_an_initializer_that_is_also_an_input_has_a_default(nodes, opset, optimize):
    text = f"g (float[2] x, float[2] w) => (y) {{ {nodes} }}"
    model = interp.load(
        parse_model(text, opset, w=f32([10, 20]), c=np.array(True)), optimize=optimize
    )
    assert [info.name for info in model.inputs] == ["x"]
    assert_close(model.run({"x": X, "w": [1, 1]})["y"], X + 1)
    assert_close(model.run({"x": X})["y"], X + f32([10, 20]))


def test_rewriting_an_old_node_does_not_fold_a_default_away():
    proto = parse_model("g (float[2] w) => (y) { y = Softmax <axis = 0> (w) }", 11, w=f32([0, 99]))
    assert_close(interp.load(proto).run({"w": [3, 3]})["y"], f32([0.5, 0.5]))


def test_a_weight_that_only_a_subgraph_reads_can_be_replaced():
    proto = parse_model(
        """g (bool c, float[2] x) => (y) {
            y = If(c) <
                then_branch = t (float inner) => (a) <float inner = {1}> { a = Add(w, inner) },
                else_branch = e () => (x) {}
            >
        }""",
        w=X,
    )
    model, feeds = interp.load(proto), {"c": True, "x": X}
    assert_close(model.run(feeds)["y"], X + 1)
    assert_close(model.run(feeds | {"w": 3 * X})["y"], 3 * X + 1)


def test_a_damaged_file_loads_or_gets_an_error_of_ours():
    nodes = f"t = Concat <axis = 0> (x, w) y = {BRANCHING('Cast <to = 1> (t)')}"
    data = parse_model(f"g (bool c, float[n] x) => (y) {{ {nodes} }}", w=X).SerializeToString()
    for end in range(len(data) // 2):
        with pytest.raises(interp.ModelError):
            interp.load(data[:end])
    for index in range(len(data)):
        for byte in (0, 1, 0x7F, 0xFF):
            with contextlib.suppress(interp.Error):
                damaged = data[:index] + bytes([byte]) + data[index + 1 :]
                interp.load(damaged, optimize=False).run({"c": True, "x": X})
