import numpy as np
import pytest
from onnx import helper

import interp
from interp.ir.dims import is_data_dependent, symbol, symbols_of
from tests.helpers import assert_close, f32, i64, normal, ort_model, parse_model, run_model

YES, NO = np.array(True), np.array(False)
N = symbol("n")


def shapes(proto, **inputs):
    return {name: info.shape for name, info in interp.load(proto).infer_shapes(inputs).items()}


def depends_on_data(dim):
    return any(map(is_data_dependent, symbols_of([dim])))


def branches(yes, no, inputs="bool c, float[n, 2] x", **constants):
    return parse_model(
        f"""g ({inputs}) => (y) {{
            y = If(c) <then_branch = t () => (a) {{ {yes} }}, else_branch = e () => (b) {{ {no} }}>
        }}""",
        **constants,
    )


@pytest.mark.parametrize("condition", [YES, NO])
def test_if_keeps_the_dims_that_its_branches_share(condition):
    proto = branches("a = Neg(x)", "b = Concat <axis = 1> (x, x)")
    feeds = {"c": condition, "x": normal(3, 2)}
    assert_close(run_model(proto, feeds), ort_model(proto, feeds))
    rows, columns = shapes(proto)["y"]
    assert rows == N and depends_on_data(columns)


def test_a_constant_condition_gives_its_branchs_type():
    proto = branches("a = Neg(x)", "b = Concat <axis = 1> (x, x)", "float[n, 2] x", c=NO)
    assert shapes(proto)["y"] == (N, 4)


@pytest.mark.parametrize("bad", ["b = MatMul(x, w)", "b = Gather(w, seven)"])
def test_only_taking_an_ill_shaped_branch_is_an_error(bad):
    proto, x = branches("a = Neg(x)", bad, w=normal(5, 5), seven=i64(7)), normal(3, 2)
    assert_close(run_model(proto, {"c": YES, "x": x}), [-x])
    for optimize in (False, True):
        with pytest.raises(interp.Error, match=r"MatMul|Gather"):
            interp.load(proto, optimize=optimize).run({"c": NO, "x": x})


@pytest.mark.parametrize(("declared", "given"), [("bool[2]", [True, True]), ("float", 1.0)])
def test_a_condition_is_one_bool(declared, given):
    proto = branches("a = Neg(x)", "b = Abs(x)", f"{declared} c, float[n, 2] x")
    for optimize in (False, True):
        with pytest.raises(interp.ShapeError, match="condition"):
            interp.load(proto, optimize=optimize).run({"c": given, "x": normal(1, 2)})


def test_a_size_made_in_a_branch_does_not_escape_in_a_sequence():
    proto = branches(
        "i = NonZero(x) a = SequenceConstruct(i)", "b = SequenceEmpty()", "float[n, 2] x", c=YES
    )
    assert interp.load(proto).infer_shapes()["y"].type.items is None


def test_a_size_made_in_a_branch_may_be_zero():
    proto = branches(
        "i = NonZero(x) a = Slice(i, zero, one, one)",
        "b = Shape(x)",
        "float[n, 2] x",
        c=YES,
        zero=i64([0]),
        one=i64([1]),
    )
    proto.graph.node.append(helper.make_node("Shape", ["y"], ["size"]))
    proto.graph.output.add(name="size")
    results = interp.load(proto).run({"x": np.zeros((3, 2))})
    assert_close(list(results.values()), [np.zeros((2, 0), np.int64), i64([2, 0])])


def loop(body, header="m, c, x", inputs="int64 m, bool c, float[n] x", **constants):
    """The body computes `d` (the condition), `w` (from the carried `v`) and `s` (scanned)."""
    return parse_model(
        f"""g ({inputs}) => (y, ys) {{
            y, ys = Loop({header}) <body = b (i, k, v) => (d, w, s) {{ {body} }}>
        }}""",
        **constants,
    )


DOUBLING = "d = Identity(k) w = Concat <axis = 0> (v, v) s = Neg(x)"


@pytest.mark.parametrize(("trips", "condition"), [(3, YES), (1, YES), (0, YES), (-2, YES), (3, NO)])
def test_a_carried_value_may_grow(trips, condition):
    x, done = f32([1, 2]), max(trips, 0) * int(condition)
    results = run_model(loop(DOUBLING), {"m": i64(trips), "c": condition, "x": x})
    assert_close(results, [np.tile(x, 2**done), np.tile(-x, (done, 1))])


def test_a_known_trip_count_gives_the_length_of_scan_outputs():
    found = shapes(loop(DOUBLING, inputs="float[n] x", m=i64(4), c=YES))
    assert found["ys"] == (4, N)


def test_a_short_loop_is_unrolled_to_infer_sizes_that_grow():
    short, long = (loop(DOUBLING, inputs="float[n] x", m=i64(m), c=YES) for m in (4, 40))
    assert shapes(short)["y"] == (16 * N,)
    assert depends_on_data(shapes(long)["y"][0])


def test_a_trip_count_may_be_a_size():
    proto = parse_model("""g (float[n] x) => (ys) {
        m = Size(x)
        ys = Loop(m, "") <body = b (i, k) => (d, s) { d = Identity(k) s = Gather(x, i) }>
    }""")
    assert shapes(proto)["ys"] == (N,)
    assert_close(run_model(proto, {"x": f32([3, 4])}), [f32([3, 4])])


COUNTING = "w = Add(v, v) d = Less(i, two) s = Identity(i)"


@pytest.mark.parametrize(
    ("header", "steps"), [("m, c, x", 3), ('"", c, x', 3), ('m, "", x', 5), ('"", "", x', 3)]
)
def test_what_ends_a_loop(header, steps):
    proto = loop(COUNTING, header, "float[n] x", m=i64(5), c=YES, two=i64(2))
    assert_close(run_model(proto, {"x": f32([1])}), [f32([2**steps]), np.arange(steps)])


def test_the_contents_of_a_carried_value_do_not_reach_the_body():
    proto = parse_model(
        """g (int64 m) => (size, last) {
            size, last = Loop(m, "", one, empty) <body = b (i, k, v, u) => (d, w, z) {
                d = Identity(k) w = Add(v, one) z = ConstantOfShape(v)
            }>
        }""",
        one=i64([1]),
        empty=f32([0]),
    )
    assert_close(run_model(proto, {"m": i64(3)}), [i64([4]), f32([0, 0, 0])])


def test_inference_ends_when_the_rank_keeps_growing():
    proto = loop("d = Identity(k) w = Unsqueeze(v, zero) s = Identity(i)", zero=i64([0]))
    y, _ = run_model(proto, {"m": i64(3), "c": YES, "x": f32([1, 2])})
    assert y.shape == (1, 1, 1, 2) and shapes(proto)["y"] is None


def test_inference_ends_when_a_change_takes_many_iterations_to_spread():
    old, new = (", ".join(f"{side}{i}" for i in range(20)) for side in "vw")
    shifts = " ".join(f"w{i} = Identity(v{i - 1})" for i in range(1, 20))
    proto = parse_model(f"""g (int64 m, float[1] x) => (y19) {{
        {new.replace("w", "y")} = Loop(m, ""{", x" * 20}) <body = b (i, k, {old}) => (d, {new}) {{
            d = Identity(k) w0 = Concat <axis = 0> (v0, x) {shifts}
        }}>
    }}""")
    assert_close(run_model(proto, {"m": i64(21), "x": f32([1])}), [f32([1, 1, 1])])


def test_a_loop_that_never_runs_may_have_an_ill_shaped_body():
    proto = loop(
        "d = Identity(k) w = MatMul(v, a) s = Identity(i)",
        inputs="int64 m, bool c, float[2] x",
        a=normal(5, 5),
    )
    feeds = {"m": i64(0), "c": YES, "x": f32([1, 2])}
    assert_close(run_model(proto, feeds), [f32([1, 2]), i64([])])
    with pytest.raises(interp.ShapeError, match="MatMul"):
        interp.load(proto).run(feeds | {"m": 1})


def test_a_scan_output_must_keep_its_shape():
    proto = loop("d = Identity(k) w = Concat <axis = 0> (v, v) s = Identity(v)")
    with pytest.raises(interp.ShapeError, match="scan output changes"):
        interp.load(proto).run({"m": 2, "c": True, "x": [1]})


def test_a_loop_gathers_a_sequence():
    proto = parse_model("""g (int64 m, float[n] x) => (y) {
        empty = SequenceEmpty()
        all, last = Loop(m, "", empty, x) <body = b (i, k, q, v) => (d, r, w) {
            d = Identity(k) r = SequenceInsert(q, v) w = Concat <axis = 0> (v, v)
        }>
        y = ConcatFromSequence <axis = 0> (all)
    }""")
    assert_close(run_model(proto, {"m": i64(3), "x": f32([1, 2])}), [f32([1, 2] * 7)])


SUMMING = """body = b (float[2] s, float[2] u, float[2] v) => (float[2] t, float[2] o) {
    p = Mul(u, v) t = Add(s, p) o = Identity(t)
}"""


def scan(attributes="", a="float[n, 2]"):
    return parse_model(f"""g (float[2] z, {a} a, float[n, 2] b) => (float[] y, float[] ys) {{
        y, ys = Scan(z, a, b) <num_scan_inputs = 2, {attributes} {SUMMING}>
    }}""")


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions = [1, 0],",
        "scan_output_directions = [1], scan_output_axes = [-1],",
        "scan_input_axes = [-1, 0], scan_input_directions = [0, 1],",
    ],
)
def test_scan_directions_and_axes(attributes):
    turned = "scan_input_axes" in attributes
    proto = scan(attributes, "float[2, n]" if turned else "float[n, 2]")
    feeds = {
        "z": normal(2),
        "a": normal(2, 3) if turned else normal(3, 2, seed=1),
        "b": normal(3, 2),
    }
    assert_close(run_model(proto, feeds), ort_model(proto, feeds))
    assert set(shapes(proto)["ys"]) == {N, 2}


def test_a_scan_of_nothing():
    feeds = {"z": normal(2), "a": normal(0, 2), "b": normal(0, 2)}
    assert_close(run_model(scan("scan_output_axes = [1],"), feeds), [normal(2), normal(2, 0)])


def test_scan_inputs_are_equally_long():
    feeds = {"z": normal(2), "a": normal(4, 2), "b": normal(3, 2)}
    with pytest.raises(interp.ShapeError, match="lengths of the scan inputs"):
        interp.load(scan(a="float[k, 2]")).run(feeds)


BATCHED = f"""g (int64[m] l, float[m, 2] z, float[m, n, 2] a) => (float[] y, float[] ys) {{
    y, ys = Scan(l, z, a, a) <num_scan_inputs = 2, directions = [0, 1], {SUMMING}>
}}"""


def test_the_scan_of_opset_8_has_a_batch_and_lengths():
    proto, feeds = (
        parse_model(BATCHED, 8),
        {"l": i64([3, 2]), "z": normal(2, 2), "a": normal(2, 3, 2)},
    )
    assert_close(run_model(proto, feeds), ort_model(proto, feeds))
    with pytest.raises(interp.InputError, match="sequence_lens"):
        interp.load(proto).run(feeds | {"l": [4, 1]})


def test_the_scan_of_opset_8_on_an_empty_batch():
    feeds = {"l": i64([]), "z": normal(0, 2), "a": normal(0, 3, 2)}
    assert_close(run_model(parse_model(BATCHED, 8), feeds), [normal(0, 2), normal(0, 3, 2)])


MAPPED = """g (seq(float[]) a, seq(float[]) b, float x, float k) => (y) {
    y = SequenceMap(a, b, x) <body = b (u, v, w) => (o) {
        p = Add(u, v) q = Mul(p, w) o = Sub(q, k)
    }>
}"""


@pytest.mark.parametrize("items", [[], [f32([1]), f32([[2, 3]])]])
def test_sequence_map_takes_items_tensors_and_captured_values(items):
    feeds = {"a": items, "b": items, "x": f32(3), "k": f32(1)}
    assert_close(run_model(parse_model(MAPPED), feeds), [[6 * item - 1 for item in items]])


def test_mapped_sequences_are_equally_long():
    with pytest.raises(interp.ShapeError, match="equally long"):
        interp.load(parse_model(MAPPED)).run({"a": [f32(1)], "b": [], "x": 1, "k": 1})


@pytest.mark.parametrize(
    "node",
    [
        "If(c) <then_branch = t () => (c) {}, else_branch = e () => (c, x) {}>",
        "If(c) <then_branch = t (u) => (u) {}, else_branch = e () => (c) {}>",
        "If(c, x) <then_branch = t () => (c) {}, else_branch = e () => (c) {}>",
        'Loop("", c) <body = b (i) => (i) {}>',
        'Loop("", c, x) <body = b (i, k, v) => (k) {}>',
        'Loop("", c, x, x) <body = b (i, k, v) => (k, v) {}>',
        "Scan(x) <num_scan_inputs = 2, body = b (v) => (v) {}>",
        "Scan(x) <num_scan_inputs = 1, scan_input_axes = [0, 0], body = b (v) => (v) {}>",
    ],
)
def test_a_body_must_fit_its_node(node):
    with pytest.raises(interp.ModelError):
        interp.load(parse_model(f"g (bool c, float[2] x) => (y) {{ y = {node} }}")).run(
            {"c": False, "x": [1, 2]}
        )


def test_sizes_are_tracked_through_a_branch_that_is_certain():
    text = """g (float[n, 2] x %s) => (y) {
        s = If(c) <then_branch = t () => (a) { a = Shape(x) },
                   else_branch = e () => (b) { z = NonZero(x) b = Shape(z) }>
        y = ConstantOfShape(s)
    }"""
    certain, feeds = parse_model(text % "", c=YES), {"x": normal(3, 2)}
    assert shapes(certain)["y"] == (N, 2)
    assert_close(run_model(certain, feeds), ort_model(certain, feeds))
    assert depends_on_data(shapes(parse_model(text % "", c=NO))["y"][1])
    assert all(map(depends_on_data, shapes(parse_model(text % ", bool c"))["y"]))
