from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import interp
from interp.ir.dims import evaluate
from interp.program.steps import StepInfo
from tests.helpers import f32, i64, node_model, normal, parse_model
from tests.paddle.archives import archive_path, read_archive

GELU = """g (float[n,4] x) => ({outputs}) {{
    [fc] h = MatMul(x, w)
    [div] d = Div(h, root) [erf] e = Erf(d) [add] a = Add(e, one)
    [mul] m = Mul(h, a) [half] y = Mul(m, half)
}}"""


def inspected(text, dims=None, **constants):
    return interp.inspect(parse_model(text, **constants), dims)


def gelu(outputs="y"):
    numbers = {"root": f32(2**0.5), "one": f32(1), "half": f32(0.5)}
    return inspected(GELU.format(outputs=outputs), w=normal(4, 4), **numbers)


def bytes_(*shape):
    return np.ones(shape, np.uint8)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "multiply_adds"),
    [
        ("MatMul", [(5, 1, 2, 3), (7, 3, 4)], {}, 5 * 7 * 2 * 3 * 4),
        ("MatMul", [(3,), (3,)], {}, 3),
        ("Gemm", [(3, 2), (4, 3)], {"transA": 1, "transB": 1}, 2 * 3 * 4),
        ("Conv", [(1, 4, 6, 6), (8, 2, 3, 3)], {"group": 2}, 8 * 4 * 4 * 2 * 3 * 3),
        ("ConvTranspose", [(1, 4, 6), (4, 5, 2)], {"strides": [2]}, 4 * 6 * 5 * 2),
        ("Einsum", [(2, 3), (3, 4)], {"equation": "ij,jk->ik"}, 2 * 3 * 4),
        ("Attention", [(1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 6)], {}, 2 * 3 * 5 * (4 + 6)),
        ("LSTM", [(7, 2, 3), (1, 20, 3), (1, 20, 5)], {"hidden_size": 5}, 7 * 2 * 20 * (3 + 5)),
        ("MatMulInteger", [bytes_(2, 3), bytes_(3, 4)], {}, 2 * 3 * 4),
        ("com.microsoft::FusedMatMul", [(2, 3), (4, 3)], {"transB": 1}, 2 * 3 * 4),
        ("Relu", [(2, 3)], {}, 0),
    ],
)
@pytest.mark.parametrize("constants", [(), (1,)])
def test_flops(op, inputs, attributes, multiply_adds, constants):
    arrays = [normal(*x) if isinstance(x, tuple) else x for x in inputs]
    proto, _ = node_model(op, arrays, constants=constants, **attributes)
    assert interp.inspect(proto).flops == 2 * multiply_adds


def test_costs_over_symbols_and_for_sizes():
    text = "g (float[n,4] x) => (y) { a = MatMul(x, w) b = Relu(a) c = Neg(b) y = Add(a, c) }"
    open_, fixed = (inspected(text, dims, w=normal(4, 8)) for dims in (None, {"n": 10}))
    assert (evaluate(open_.flops, {"n": 10}), open_.peak_memory) == (640, None)
    assert (fixed.flops, fixed.peak_memory) == (640, 4 * (40 + 3 * 80))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Reshape(x, rows)", ["n is a multiple of 4"]),
        ("y = MatMul(x, z)", ["n = m"]),
        ("y = MatMul(x, table)", ["n = 512"]),
        ("s = Shape(x) p = Slice(table, zero, s) y = Add(x, p)", ["n ≤ 512"]),
        ("u = Unsqueeze(x, two) p = Conv(u, kernel) y = Conv(p, kernel)", ["n ≥ 5"]),
        (
            "s = Shape(x) p = Slice(long, zero, s) a = Add(x, p) u = Unsqueeze(a, two)"
            " y = Conv(u, kernel)",
            ["n ≤ 5000", "n ≥ 3"],
        ),
        ("y = Relu(x)", []),
    ],
)
def test_conditions(nodes, expected):
    constants = {"rows": i64([-1, 4]), "zero": i64([0]), "two": i64([0, 1])}
    constants["long"] = normal(5000)
    text = f"g (float[n] x, float[m] z) => (y) {{ {nodes} }}"
    found = inspected(text, table=normal(512), kernel=normal(1, 1, 3), **constants)
    assert list(map(str, found.conditions)) == expected


def test_a_broadcast_is_told_from_a_requirement():
    found = inspected(
        "g (float[a] x, float[b] y, float[c] z) => (p, q) { p = Add(x, y) q = MatMul(x, z) }"
    )
    assert [each.broadcast for each in found.conditions] == [True, False]


def test_the_graph_after_each_stage():
    found = gelu()
    assert '  h = MatMul(x, w: float32[4, 4])  # MatMul "fc"' in found.text("loaded").splitlines()
    assert "h: float32[n, 4] = MatMul(" in found.text("typed")
    assert found.text("simplified").startswith("graph(x: float32[n, 4]):")
    assert ["Erf(" in found.text(stage) for stage in ("simplified", "recognised")] == [True, False]
    assert "Gelu(" in found.text("recognised")
    (step,) = found.text("lowered").splitlines()
    assert 'MatMul "fc" + Div "div"' in step
    with pytest.raises(interp.InputError, match="the stages are loaded, typed"):
        found.text("fused")


def test_small_constants_have_the_digits_of_their_dtype():
    found = inspected("g (float[2] x) => (y) { y = Mul(x, k) }", k=f32([0.1, 2]))
    assert "Mul(x, [0.1, 2.0])" in found.text("loaded")


def test_nameless_inputs_are_numbered(tmp_path):
    recording = read_archive(archive_path("control", "2.6.2"))["if-then-while"]
    text = interp.inspect(recording.write_model(tmp_path)).text("simplified")
    assert "graph(%0: int64[], %1: bool[]" in text


def test_a_fusion_that_is_made_and_one_that_is_declined():
    def of_gelu(found):
        (fusion,) = (each for each in found.fusions if each.rule == "gelu")
        return fusion

    assert of_gelu(gelu()).objection is None
    assert of_gelu(gelu()).labels[-1] == 'Mul "half"'
    assert of_gelu(gelu("y, e")).objection == 'the result of Erf "erf" is also needed elsewhere'


def test_the_plan_goes_past_sizes_that_data_decides_and_into_subgraphs():
    found = inspected("""g (float[n] x, bool c) => (y, z) {
        [where] i = NonZero(x) [after] y = Neg(i)
        [if] z = If(c) <then_branch = t () => (a) { [yes] a = Abs(x) },
                        else_branch = e () => (b) { [no] b = Neg(x) }>
    }""")
    names = {label.split('"')[1] for step in found.steps for label in step.labels}
    assert '# The else_branch of If "if":' in found.text("simplified").splitlines()
    assert (names, found.unplanned) == ({"where", "after", "if", "yes", "no"}, [])


def test_every_problem_is_listed_and_the_rest_is_inferred():
    found = inspected(
        """g (float[2,3] x) => (a, b, d, float[9] e, f) <float[2,7] u> {
            [bad1] a = MatMul(x, w)
            [bad2] b = Concat<axis=0>(x, w)
            [unknown] u = Frob(x) [bad3] d = Add(u, x)
            [innocent] e = Relu(a)
            [fine] f = Transpose(x)
        }""",
        w=normal(5, 2),
    )
    assert [each.node.split('"')[1] for each in found.problems] == [
        "unknown",
        "bad1",
        "bad2",
        "bad3",
    ]
    assert isinstance(found.problems[0].error, interp.UnsupportedError)
    assert [info.shape for info in found.outputs[-2:]] == [(2, 2), (3, 2)]
    assert {label for step in found.steps for label in step.labels} == {'Transpose "fine"'}
    assert 'Relu "innocent"' in found.unplanned


@pytest.mark.parametrize(
    ("first", "problems"),
    [
        ("MatMul(x, w)", 2),
        ("Gemm(x, w)", 2),
        ("Reshape(x, shape)", 2),
        ("Concat<axis=1>(x, w)", 1),
        ("MatMul(x, square)", 1),
        ("Transpose<perm=[0, 1, 2]>(x)", 1),
    ],
)
def test_a_second_problem_is_found_behind_the_first_unless_it_may_follow_from_it(first, problems):
    text = f"g (float[4,3] x) => (y) {{ a = {first} r = Relu(a) y = MatMul(r, w) }}"
    found = inspected(text, w=normal(5, 2), square=normal(7, 7), shape=i64([5, 2]))
    assert len(found.summary()["problems"]) == problems


def test_an_output_that_a_problem_hides_has_its_declared_type():
    found = inspected("g (float[2,3] x) => (float[2,2] y) { y = MatMul(x, w) }", w=normal(2, 2))
    assert found.outputs[0].shape == (2, 2)


def test_problems_inside_subgraphs():
    loop = """g (float[2,3] x, int64 n) => (y) {
        [loop] y = Loop(n, , x) <body = b (i, go, s) => (on, t) {
            on = Identity(go) [one] p = MatMul(s, s) [two] q = MatMul(s, x) t = Add(p, q)
        }>
    }"""
    problems = inspected(loop).problems
    assert [each.node for each in problems] == ['MatMul "one"', 'MatMul "two"']
    assert str(problems[0]).startswith('Loop "loop": MatMul "one"')
    branch = """g (float[2,3] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) { a = MatMul(x, x) },
                   else_branch = e () => (b) { b = Neg(x) }>
    }"""
    assert inspected(branch).problems == []


@pytest.mark.parametrize(
    ("version", "old", "new"), [("2.6.2", b"scale", b"scalp"), ("3.3.1", b"1.scale", b"1.scalp")]
)
def test_a_paddle_model_with_an_unknown_operator(version, old, new, tmp_path):
    recording = read_archive(archive_path("control", version))["if-then-while"]
    files = {name: data.replace(old, new) for name, data in recording.model.items()}
    path = recording._replace(model=files).write_model(tmp_path)
    with pytest.raises(interp.UnsupportedError):
        interp.load(path)
    found = interp.inspect(path)
    assert len(found.problems) == found.summary()["operators"]["scalp"] > 0
    assert all(each.node.startswith("scalp") for each in found.problems)
    found.report(tmp_path / "r.html")


@pytest.mark.parametrize("dims", [{"m": 1}, {"n": -1}, {"n": "4"}, [4]])
def test_bad_dims_are_refused(dims):
    with pytest.raises(interp.InputError, match="dim"):
        inspected("g (float[n] x) => (y) { y = Relu(x) }", dims)


def test_the_steps_that_leave_a_gpu(monkeypatch):
    text = "g (float[n] x) => (y) { [act] r = Relu(x) [find] y = NonZero(r) }"
    model = interp.load(parse_model(text))
    assert interp.inspect(model).host_steps is None

    def on_host(node):
        return SimpleNamespace(info=StepInfo(None, node.labels, on_host=True))

    monkeypatch.setattr(model.backend, "node_runner", on_host)
    model.settings = model.settings._replace(device="cuda")
    found = interp.inspect(model)
    assert [step.labels for step in found.host_steps] == [('NonZero "find"',)]
    assert found.text("lowered").endswith('definition (on the host)  # NonZero "find"')


def test_a_model_whose_weights_are_missing(tmp_path):
    proto = parse_model("g (float[2,30] x) => (y) { y = MatMul(x, w) }", w=normal(30, 40))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    found = interp.inspect(tmp_path / "m.onnx")
    assert ["m.data" in str(each) for each in found.problems] == [True]
    assert (found.outputs[0].shape, found.flops) == ((2, 40), 2 * 2 * 30 * 40)
