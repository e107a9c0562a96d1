"""Gradients through If, Scan and Loop, and ONNX's Gradient operator."""

from collections import Counter

import numpy as np
import pytest
from onnx import helper

import interp
from interp.ops.elementwise.arithmetic import Mul
from tests.autodiff.graph_checks import assert_passes, check_graph, check_saved
from tests.helpers import assert_close, f32, i64, normal, parse_model

X, W = normal(2, 3), normal(3, 3) / 2
HEAD = "g (float[n, 3] x, float[3, 3] w, int64 trips, bool go)"
STEP = "b (int64 i, bool c, float[] s)"

GRAPHS = {
    "branches": """=> (float[] y, float[] z) {
        y, z = If(go) <
            then_branch = t () => (float[] a, float[] b) { a = MatMul(x, w) b = Sin(a) },
            else_branch = e () => (float[] a, float[] b) { a = Mul(x, x) b = Identity(x) }> }""",
    "captured values and the counter": f"""=> (float[] y, float[] z) {{
        y, z = Loop(trips, go, x) <body = {STEP} => (bool d, float[] t, float[] row) {{
            d = Identity(c) k = Cast<to = 1>(i) p = MatMul(s, w) q = Add(p, k) t = Tanh(q)
            row = Mul(t, x) }}> }}""",
    "a state that grows": f"""=> (float[] y) {{
        y = Loop(trips, "", x) <body = {STEP} => (bool d, float[] t) {{
            d = Identity(c) p = MatMul(s, w) q = Sin(p) t = Concat<axis = 0>(q, x) }}> }}""",
    "an early exit": f"""=> (float[] y) {{
        y = Loop("", go, x) <body = {STEP} => (bool d, float[] t) {{
            one = Constant<value_float = 1.0>() limit = Constant<value_float = 100.0>()
            p = Mul(s, s) t = Add(p, one) top = ReduceMax<keepdims = 0>(t) d = Less(top, limit)
        }}> }}""",
    "integers and bools": """=> (float[] y, int64[] m) {
        y, m, f = Loop(trips, "", x, trips, go) <body = b (int64 i, bool c, float[] s, int64 k,
            bool flag) => (bool d, float[] t, int64 l, bool other) {
            d = Identity(c) p = MatMul(s, w) q = Cast<to = 1>(k) r = Div(s, q) u = Sin(p)
            t = Where(flag, u, r) whole = Size(s) l = Add(k, whole) other = Not(flag) }> }""",
    "states that feed each other": """=> (float[] y) {
        h = Cos(x)
        y, unused, idle = Loop(trips, "", h, x, w) <body = b (int64 i, bool c, float[] s,
            float[] r, float[] v) => (bool d, float[] t, float[] u, float[] same) {
            d = Identity(c) t = Sin(r) p = MatMul(s, v) u = Mul(p, r) same = Identity(v) }> }""",
    "nested": f"""=> (float[] y) {{
        y = Loop(trips, "", x) <body = {STEP} => (bool d, float[] t) {{
            d = Identity(c)
            t = Loop(i, "", s) <body = inner (int64 j, bool e, float[] r) => (bool f, float[] u) {{
                f = Identity(e) two = Constant<value_int = 1>() first = Less(j, two)
                u = If(first) <
                    then_branch = yes () => (float[] a) {{ p = MatMul(r, w) a = Tanh(p) }},
                    else_branch = no () => (float[] a) {{ a = Mul(r, s) }}> }}> }}> }}""",
    "a scan in a loop": f"""=> (float[] y) {{
        y = Loop(trips, "", x) <body = {STEP} => (bool d, float[] t) {{
            d = Identity(c)
            t = Scan(s, w) <num_scan_inputs = 1, body = r (float[] h, float[] row) => (float[] k) {{
                p = Mul(h, row) q = Add(p, x) k = Tanh(q) }}> }}> }}""",
}
SEQUENCE_STATE = """=> (float[] y) {
    start = SequenceConstruct(x)
    all = Loop(trips, "", start) <body = b (int64 i, bool c, seq(float[]) s)
        => (bool d, seq(float[]) t) {
        d = Identity(c) last = SequenceAt(s, i) p = MatMul(last, w) q = Tanh(p)
        t = SequenceInsert(s, q) }>
    y = ConcatFromSequence<axis = 0>(all) }"""


def graph(text, trips=3, go=True):
    return parse_model(f"{HEAD} {text}"), {"x": X, "w": W, "trips": i64(trips), "go": np.array(go)}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_gradient_is_right_and_an_ordinary_graph(name, tmp_path):
    check_graph(*graph(GRAPHS[name]))
    check_saved(tmp_path, *graph(GRAPHS[name]))


@pytest.mark.parametrize("text", [*GRAPHS.values(), SEQUENCE_STATE], ids=[*GRAPHS, "sequence"])
def test_no_iterations_and_the_other_branch(text):
    check_graph(*graph(text, trips=0, go=False))


def test_a_sequence_is_carried():
    check_graph(*graph(SEQUENCE_STATE))


def test_a_carried_sequence_cannot_be_saved(tmp_path):
    with pytest.raises(interp.UnsupportedError, match="the gradient of Loop"):
        check_saved(tmp_path, *graph(SEQUENCE_STATE))


def test_a_branch_that_is_not_taken_brings_no_nan():
    proto, feeds = graph(
        """=> (float[] y) { y = If(go) <then_branch = t () => (float[] a) { a = Neg(x) },
            else_branch = e () => (float[] a) { a = Sqrt(x) }> }"""
    )
    assert_close(interp.load(proto).backward(feeds, {"y": X}, ["x"])["x"], -X)


def test_the_work_is_linear_in_the_iterations(monkeypatch):
    calls, multiply = Counter(), Mul.eval
    proto = graph(GRAPHS["captured values and the counter"])[0]
    for trips in (10, 20, 30):

        def counted(op, *inputs, trips=trips):
            calls[trips] += 1
            return multiply(op, *inputs)

        monkeypatch.setattr(Mul, "eval", counted)
        seeds = {"y": X, "z": normal(trips, 2, 3)}
        interp.load(proto, optimize=False).backward(graph("=> () {}", trips)[1], seeds)
    assert calls[30] - calls[20] == calls[20] - calls[10] > 0


def scan(attributes, length=4):
    proto = parse_model(f"""g (float[3] h, float[3, t] a, float[t, 3] b, float[3, 3] w)
        => (float[] last, float[] y, float[] z) {{
        last, y, z = Scan(h, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], {attributes}
            body = step (float[] s, float[] p, float[] q) => (float[] r, float[] u, float[] v) {{
                m = MatMul(s, w) k = Add(m, p) r = Tanh(k) u = Mul(r, q) v = Mul(s, p) }}> }}""")
    return proto, {"h": normal(3), "a": normal(3, length), "b": normal(length, 3), "w": W}


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions = [1, 0], scan_output_axes = [1, 0],",
        "scan_input_directions = [0, 1], scan_output_directions = [1, 0],",
        "scan_output_directions = [1, 1], scan_output_axes = [0, -1],",
    ],
)
def test_a_scan_along_any_axes_in_any_direction(attributes, tmp_path):
    check_graph(*scan(attributes))
    check_saved(tmp_path, *scan(attributes))


def test_a_scan_of_no_length_passes_the_gradient_of_its_state_on():
    proto, feeds = scan("", length=0)
    grads = interp.load(proto).backward(feeds, {"last": f32([1, 2, 3]), "y": normal(0, 3)})
    assert_close([*grads.values()], [f32([1, 2, 3]), normal(3, 0), normal(0, 3), 0 * W])


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_the_scan_of_opset_8(lengths, tmp_path):
    text = f"""g (int64[3] lengths, float[3, 2] h, float[3, 4, 2] x) => (float[] last, float[] y) {{
        last, y = Scan({lengths}, h, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[] s, float[] p) => (float[] r, float[] u) {{
                k = Mul(s, p) r = Sin(k) u = Mul(r, w) }}> }}"""
    feeds = {"lengths": i64([4, 0, 2]), "h": normal(3, 2), "x": normal(3, 4, 2)}
    proto = parse_model(text, 8, w=normal(2))
    check_graph(proto, feeds, ["h", "x", "w"])
    check_saved(tmp_path, proto, feeds | {"lengths": i64([4, 1, 2])}, ["h", "x", "w"])


WEIGHTED = f"""g (float[2, 3] x, bool go) => (float[] y) {{
    trips = Constant<value_int = 2>()
    y = Loop(trips, "", x) <body = {STEP} => (bool d, float[] t) {{
        d = Identity(c)
        t = If(go) <
            then_branch = yes () => (float[] a) <float[3] inner = {{1, 2, 3}}, float own = {{2}}> {{
                p = MatMul(s, w) q = Mul(p, inner) r = Div(q, own) a = Tanh(r) }},
            else_branch = no () => (float[] a) <float own = {{3}}> {{ a = Mul(s, own) }}> }}> }}"""
FEEDS = {"x": X, "go": np.array(True)}


def test_weights_that_subgraphs_read_or_store_have_gradients(tmp_path):
    proto = parse_model(WEIGHTED, w=W)
    grads = interp.load(proto).backward(FEEDS, {"y": X}, ["w", "inner"])
    assert all(grad.all() for grad in grads.values())
    check_graph(proto, FEEDS, ["w", "inner"])
    check_saved(tmp_path, proto, FEEDS, ["w", "inner"])


def test_a_name_that_two_subgraphs_store_is_refused():
    with pytest.raises(interp.InputError, match='2 subgraphs each store a weight "own"'):
        interp.load(parse_model(WEIGHTED, w=W)).backward(FEEDS, {"y": X}, ["own"])


def test_weights_in_subgraphs_are_trained():
    model = interp.load(parse_model(WEIGHTED, w=W))
    before = model.run(FEEDS)["y"]
    trainer = interp.Trainer(
        model, lambda value: (value("y") ** 2).sum(), ["w", "inner"], interp.SGD(0.05)
    )
    losses = [trainer.step(FEEDS) for _ in range(5)]
    trained = (trainer.model().run(FEEDS)["y"] ** 2).sum()
    assert trained == pytest.approx(trainer.step(FEEDS), rel=1e-4)
    assert trained < losses[-1] < losses[0]
    assert_close(model.run(FEEDS)["y"], before)


def noisy(node):
    return graph(f"""=> (float[] y) {{
        y = Loop(trips, "", x) <body = {STEP} => (bool d, float[] t) {{
            d = Identity(c) noise = {node} t = Mul(s, noise) }}> }}""")


@pytest.mark.parametrize("node", ["RandomNormalLike(s)", 'Dropout(s, "", go)'])
def test_draws_that_cannot_be_repeated_are_refused(node):
    proto, feeds = noisy(node)
    with pytest.raises(interp.UnsupportedError, match=f"Loop.*{node.split('(')[0]}.* no seed"):
        interp.load(proto).backward(feeds, {"y": X})


@pytest.mark.parametrize(
    "node", ["RandomNormalLike<seed = 1.0>(s)", 'Dropout<seed = 1>(s, "", go)', "Dropout(s)"]
)
def test_draws_that_repeat_are_differentiated(node):
    proto, feeds = noisy(node)
    assert_passes(interp.load(proto), feeds, ["x"])


def with_gradient_nodes(*nodes):
    """Each node is its inputs, its outputs and its attributes. The graph has `y = a * a * b`."""
    proto = parse_model(
        "g (float[2] a, float[2] b, float[2] c) => (float[] y) { h = Mul(a, a) y = Mul(h, b) }"
    )
    proto.opset_import.append(helper.make_opsetid(domain := "ai.onnx.preview.training", 1))
    for inputs, outputs, attributes in nodes:
        node = helper.make_node("Gradient", inputs, outputs, domain=domain, **attributes)
        proto.graph.node.insert(0, node)
        proto.graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
    return proto


A, B, C = f32([2, 3]), f32([5, 7]), f32([-1, 4])
FIRST = ("ab", ["da"], {"xs": ["a"], "zs": ["b"], "y": "y"})


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([FIRST], [2 * A * B]),
        ([("ab", ["", "db"], {"xs": ["a", "b"], "y": "y"})], [A * A]),
        ([("cc", ["da", "db"], {"xs": ["a", "b"], "y": "y"})], [2 * C * C, C * C]),
        ([("hc", ["dh"], {"xs": ["h"], "zs": ["b"], "y": "y"})], [C]),
        ([FIRST, ("ac", ["dda"], {"xs": ["a"], "zs": ["b"], "y": "da"})], [2 * A * B, 2 * C]),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_the_gradient_operator(nodes, expected, optimize):
    model = interp.load(with_gradient_nodes(*nodes), optimize=optimize)
    assert_close([*model.run({"a": A, "b": B, "c": C}).values()], [A * A * B, *expected])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (("a", ["d"], {"xs": ["a", "b"], "y": "y"}), "one input for each of 2"),
        (("a", ["d"], {"xs": ["a"]}), "a name as y"),
        (("a", ["d"], {"xs": ["q"], "y": "y"}), '"q", which nothing defines'),
    ],
)
def test_a_malformed_gradient_operator(node, message):
    with pytest.raises(interp.ModelError, match=message):
        interp.load(with_gradient_nodes(node))
