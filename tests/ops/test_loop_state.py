"""What a loop hands to its body: the counter, the condition and a stream of random numbers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

import interp
from tests.autodiff.node_checks import assert_passes
from tests.helpers import assert_close, f32, i64, normal, ort_model, parse_model, run_model
from tests.saving import assert_round_trip

YES = np.array(True)


def gathering(counter="[1]", condition="[1]", start="bool[1] c"):
    return parse_model(
        f"""g (int64 m, {start}, float[3, 2] x, float[2] v0) => (y, rows, flags) {{
            y, rows, flags = Loop(m, c, v0) <body = b (
                int64{counter} i, bool{condition} k, float[2] v
            ) => (d, w, row, flag) {{
                d = Identity(k)
                flag = Identity(k)
                row = Gather(x, i)
                flat = Reshape(row, two)
                w = Mul(v, flat)
            }}>
        }}""",
        two=i64([2]),
    )


def feeds_for(trips, condition=(True,)):
    return {"m": i64(trips), "c": np.array(condition), "x": normal(3, 2), "v0": normal(2)}


@pytest.mark.parametrize("trips", [0, 3])
@pytest.mark.parametrize(("declared", "shape"), [("", ()), ("[1]", (1,)), ("[1, 1]", (1, 1))])
def test_the_counter_and_the_condition_have_the_declared_rank(declared, shape, trips):
    _, rows, flags = run_model(gathering(declared, declared), feeds_for(trips))
    assert_close(rows, normal(3, 2)[:trips].reshape(trips, *shape, 2))
    assert_close(flags, np.ones((trips, *shape), bool))


def test_a_counter_of_rank_one_can_be_joined_and_is_tracked():
    proto = parse_model(
        """g (int64[1] x) => (y) {
            y = Loop(three, "", x) <body = b (int64[1] i, bool k, v) => (d, w) {
                d = Identity(k)
                w = Concat <axis = 0> (v, i)
            }>
        }""",
        three=i64(3),
    )
    assert_close(run_model(proto, {"x": i64([7])}), [i64([7, 0, 1, 2])])
    assert interp.load(proto).outputs[0].shape == (4,)


@pytest.mark.parametrize("counter", ["", "[1]"])
@pytest.mark.parametrize("condition", ["", "[1]"])
@pytest.mark.parametrize(("start", "given"), [("bool c", True), ("bool[1] c", [True])])
def test_the_declared_ranks_are_saved(tmp_path, counter, condition, start, given):
    assert_round_trip(gathering(counter, condition, start), [feeds_for(3, given)], tmp_path)


def test_the_backward_pass_sees_the_declared_ranks(tmp_path):
    model, feeds = interp.load(gathering()), feeds_for(3)
    assert_passes(model, feeds)
    gradient = model.gradient(["y", "rows"])
    feeds |= {"y@grad": normal(2, seed=1), "rows@grad": normal(3, 1, 2)}
    saved = onnx.load(gradient.save(tmp_path / "gradient.onnx").file)
    assert_close(ort_model(saved, feeds), list(gradient.run(feeds).values()))


@pytest.mark.parametrize("name", ["counter_rank", "replays"])
def test_a_file_cannot_set_what_the_loader_works_out(name):
    proto = gathering()
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute(name, 1))
    with pytest.raises(interp.UnsupportedError, match=f"unknown attribute {name}"):
        interp.load(proto)


DRAWS = {
    "RandomUniform": "r = RandomUniform <seed = 1.0, shape = [64]> ()",
    "RandomNormal": "r = RandomNormal <seed = 1.0, shape = [64]> ()",
    "RandomUniformLike": "r = RandomUniformLike <seed = 1.0> (halves)",
    "RandomNormalLike": "r = RandomNormalLike <seed = 1.0> (halves)",
    "Bernoulli": "r = Bernoulli <seed = 1.0> (halves)",
    "Multinomial": "n = Multinomial <seed = 1.0, sample_size = 64> (logits) r = Cast <to = 1> (n)",
    "Dropout": "r = Dropout <seed = 1> (halves, half, yes)",
}
CONSTANTS = {
    "halves": np.full(64, 0.5, np.float32),
    "half": f32(0.5),
    "logits": f32([[0, 0, 0]]),
    "yes": YES,
    "two": i64(2),
    "three": i64(3),
    "six": i64(6),
}
LOOPS = {
    "Loop": 'y = Loop(six, "") <body = b (i, k) => (k, s) { row = Gather(x, i) STEP }>',
    "Scan": "y = Scan(x) <num_scan_inputs = 1, body = b (row) => (s) { STEP }>",
    "reversed Scan": """y = Scan(x) <num_scan_inputs = 1, scan_input_directions = [1],
        scan_output_directions = [1], body = b (row) => (s) { STEP }>""",
    "SequenceMap": """rows = SplitToSequence <keepdims = 0> (x)
        all = SequenceMap(rows) <body = b (row) => (s) { STEP }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all)""",
    "If in a Loop": """y = Loop(six, "") <body = b (i, k) => (k, t) {
        row = Gather(x, i)
        go = Less(i, six)
        t = If(go) <then_branch = a () => (s) { STEP }, else_branch = e () => (u) { u = Neg(row) }>
    }>""",
    "nested Loops": """y = Loop(two, "") <body = a (o, l) => (l, t) {
        t = Loop(three, "") <body = b (i, k) => (k, s) {
            first = Mul(o, three) index = Add(first, i) row = Gather(x, index) STEP
        }>
    }>""",
}
ONES = {"x": np.ones((6, 64), np.float32)}


def drawing(loop="Loop", draw="RandomUniform", step="s = Mul(row, r)"):
    body = LOOPS[loop].replace("STEP", f"{DRAWS[draw]} {step}")
    return parse_model(f"g (float[6, 64] x) => (y) {{ {body} }}", **CONSTANTS)


def assert_rows_differ(y):
    assert len(np.unique(y.reshape(6, 64), axis=0)) == 6


@pytest.mark.parametrize(
    ("loop", "draw"),
    [*(("Loop", draw) for draw in DRAWS), *((loop, "Dropout") for loop in list(LOOPS)[1:])],
)
def test_a_seed_gives_other_numbers_in_each_iteration_and_the_same_in_each_run(loop, draw):
    (y,) = run_model(drawing(loop, draw), ONES, rtol=0, atol=0)
    assert_rows_differ(y)
    model = interp.load(drawing(loop, draw))
    with ThreadPoolExecutor(3) as pool:
        for again in pool.map(model.run, [ONES] * 4):
            assert_close(again["y"], y, rtol=0, atol=0)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("loop", LOOPS)
def test_the_backward_pass_sees_the_numbers_of_the_forward_pass(loop, optimize):
    model = interp.load(drawing(loop), optimize=optimize)
    y = model.run(ONES)["y"]
    assert_close(model.backward(ONES, {"y": np.ones_like(y)})["x"], y.reshape(6, 64))


@pytest.mark.parametrize("loop", ["Loop", "Scan"])
def test_so_does_the_second_derivative(loop):
    model = interp.load(drawing(loop, step="square = Mul(row, row) s = Mul(square, r)"))
    feeds = ONES | {"y@grad": ONES["x"]}
    second = model.gradient(["y"]).backward(feeds, {"x@grad": ONES["x"]}, ["x"])["x"]
    assert_close(second, 2 * model.run(ONES)["y"])


def test_each_row_of_a_batched_scan_has_numbers_of_its_own():
    proto = parse_model(
        f"""g (float[2, 3, 64] x) => (y) {{
            y = Scan("", x) <num_scan_inputs = 1, body = b (row) => (s) {{
                {DRAWS["RandomUniform"]} s = Mul(row, r)
            }}>
        }}""",
        opset=8,
    )
    feeds = {"x": np.ones((2, 3, 64), np.float32)}
    (y,) = run_model(proto, feeds)
    assert_rows_differ(y)
    assert_close(interp.load(proto).backward(feeds, {"y": feeds["x"]})["x"], y)


def test_two_calls_of_a_function_are_two_nodes_with_one_seed():
    proto = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "f": 1]>
        g (int64 m) => (float[?, 64] y, float[?, 64] z) {
            y, z = Loop(m, "") <body = b (int64 i, bool k) => (bool d, float[64] s, float[64] t) {
                d = Identity(k) s = f.Noise() t = f.Noise()
            }>
        }
        <domain: "f", opset_import: ["": 21]>
        Noise () => (r) { r = RandomUniform <seed = 1.0, shape = [64]> () }"""
    )
    for run in (run_model, ort_model):
        y, z = run(proto, {"m": i64(6)})
        assert_rows_differ(y)
        assert_close(z, y)


@pytest.mark.parametrize("loop", ["Loop", "Scan"])
def test_a_backward_loop_that_draws_is_not_saved(tmp_path, loop):
    with pytest.raises(interp.UnsupportedError, match="random numbers of the forward pass"):
        interp.load(drawing(loop)).gradient(["y"]).save(tmp_path / "gradient.onnx")


def test_a_captured_value_is_not_taken_for_an_omitted_condition():
    proto = parse_model("""g (int64 n, bool stop) => (y) {
        y = Loop(n) <body = step (int64 i, bool go) => (bool more, row) {
            more = Identity(go)
            row = Not(stop)
        }>
    }""")
    feeds = {"n": np.int64(2), "stop": np.array(False)}
    assert interp.load(proto).run(feeds)["y"].tolist() == [True, True]
