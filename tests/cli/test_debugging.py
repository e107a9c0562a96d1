"""`interp run`'s ways of looking inside, and `interp convert --from --to`."""

import json
from pathlib import Path

import numpy as np
import pytest

import interp
from tests.debugging.graphs import COUNTDOWN, LAYERS, WEIGHTS, X
from tests.helpers import assert_close, f32

SCORES = (
    "g (float[n,4] x) => (float[n,4] y, int64[n,1] best) { y = Neg(x) best = ArgMax<axis=1>(y) }"
)
PETS = ["cat", "dog", "émeu", "eel"]


@pytest.fixture
def loop(shell):
    return shell.model(COUNTDOWN, step=f32(1)), "-i", "x=9,1.5"


def test_outputs_by_glob_and_an_override(shell):
    model = shell.model(LAYERS, **WEIGHTS)
    assert list(shell.json("run", model, "--output", "w*")["outputs"]) == ["w1", "w2"]
    found = shell.json("run", model, "-i", "m=[[0, 0, 0]]")
    assert (found["outputs"]["y"]["values"], found["generated"]) == ([[0, 0, 0]], [])
    assert 'did you mean "w1"' in shell.error("run", model, "--output", "w11")


@pytest.mark.parametrize("more", [(), ("--trace", "--json"), ("--no-optimize",)])
def test_a_timeout_ends_a_long_loop(shell, loop, more):
    arguments = *loop, "-i", f"trips={2**62}", "--timeout", 0.05, *more
    assert "timeout of 0.05 s" in shell("run", *arguments, status=1).stderr


def test_the_trace_has_a_line_for_each_result(shell, loop):
    lines = shell("run", *loop, "-i", "trips=2", "--trace").stdout.splitlines()
    assert lines[0].split() == ["min", "max", "mean", "non-finite", "node"]
    assert " ".join(lines[6].split()) == (
        '2.646 2.646 2.646 1 Sqrt "root" in Loop "loop", iteration 1: "root" float32[2]'
    )
    step = shell.json("run", *loop, "-i", "trips=2", "--trace")["trace"][5]
    assert step["path"] == [{"node": 'Loop "loop"', "subgraph": "body", "iteration": 1}]
    assert (step["outputs"]["root"]["shape"], step["outputs"]["root"]["non_finite"]) == ([2], 1)


def test_the_trace_reaches_the_node_before_a_failure(shell):
    model = shell.model(LAYERS, **WEIGHTS | {"w2": np.ones((5, 3), np.float32)})
    result = shell("run", model, "--trace", status=1)
    assert 'Relu "rectify"' in result.stdout.splitlines()[-1]
    assert 'MatMul "second"' in result.stderr


def test_check_finite(shell, loop):
    assert shell.json("run", *loop, "-i", "trips=1", "--check-finite")["non_finite"] is None
    failing = "run", *loop, "-i", "trips=3", "--check-finite"
    assert "iteration 1 makes NaN at [1]" in shell(*failing, "-o", "out.npz", status=1).stdout
    assert shell.files() == ["m.onnx"]
    found = shell.json(*failing, status=1)["non_finite"]
    assert found["origin"] == {"value": "root", "index": [1], "holds": "NaN"}
    assert found["step"]["inputs"]["w"]["min"] == -0.5


@pytest.mark.parametrize("option", ["--trace", "--check-finite"])
def test_names_stay_text(shell, option):
    model = shell.model('g (float x) => (float y) { ["a\x1b[2J\nb"] y = Sqrt(x) }')
    out = shell("run", model, "-i", "-1", option, status=option != "--trace").stdout
    assert 'Sqrt "a\\x1b[2J\\nb"' in out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(PETS).encode()),
        ("a.txt", ("\r\n".join(PETS) + "\r\n\r\n").encode("utf-8-sig")),
        ("a.txt", "\n".join(PETS).encode("utf-16")),
        ("a.txt", " \r".join(PETS).encode()),
        ("a.json", json.dumps(PETS).encode()),
        ("a.json", json.dumps({"id2label": dict([*enumerate(PETS)][::-1])}).encode()),
        ("a.json", json.dumps({i: [f"n{i}", pet] for i, pet in enumerate(PETS)}).encode()),
    ],
)
def test_the_best_classes_by_label(shell, name, content):
    Path(name).write_bytes(content)
    arguments = "run", shell.model(SCORES), "-i", "0,-1,-3,9", "--top", 2, "--labels", name
    lines = [line.split() for line in shell(*arguments).stdout.splitlines()]
    assert lines[1:3] == [["[2]", "3", "84.38%", "émeu"], ["[1]", "1", "11.42%", "dog"]]
    (row,) = shell.json(*arguments)["outputs"]["y"]["top"]
    assert [(each["index"], each["label"]) for each in row] == [(2, "émeu"), (1, "dog")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"a\nb\nc\nd\ne", '5 labels, but "y" has 4 classes. One of the two may start'),
        ("a.txt", b"\n", "holds no labels"),
        ("a.txt", b"caf\xe9", "not UTF-8 at byte 3"),
        ("a.json", b'["a", null]', "null for the label of class 1"),
        ("a.json", b'{"a": 1}', "must hold a list of labels"),
    ],
)
def test_bad_labels(shell, name, content, message):
    Path(name).write_bytes(content)
    assert message in shell.error("run", shell.model(SCORES), "--labels", name)


def test_top_needs_scores(shell):
    assert "no output holds" in shell.error(
        "run", shell.model(SCORES), "--top", 1, "--output", "best"
    )


def test_top_classes_of_other_kinds_of_scores():
    def best(scores):
        return [tuple(row[0]) for row in interp.top_classes(scores, 1)]

    assert best(f32([[0.25, 0.75], [1, np.nan]])) == [(1, None, 0.75, None), (0, None, 1, None)]
    assert best(np.array([0, 200, 3], np.uint8).reshape(1, 3, 1, 1)) == [(1, None, 200, None)]
    assert best([{"red": 0.1, "white": 0.9}]) == [(1, "white", 0.9, None)]
    with pytest.raises(interp.InputError, match="3 labels for 2 classes"):
        interp.top_classes(f32([1, 2]), labels=["a", "b", "c"])


def test_convert_cuts_a_part_out(shell):
    model = shell.model(LAYERS, **WEIGHTS)
    found = shell.json("convert", model, "--from", "s", "--to", "m", "--to", "r", "-o", "part.onnx")
    assert (found["inputs"], found["outputs"]) == (["s"], ["m", "r"])
    values = interp.load(model).run(X, ["s", "m"])
    assert_close(interp.load("part.onnx").run({"s": values["s"]})["m"], values["m"])
    assert "not needed" in shell.error(
        "convert", model, "--from", "m", "--to", "s", "-o", "no.onnx"
    )
    assert shell.files() == ["m.onnx", "part.onnx"]


def test_a_trace_counts_what_is_in_a_sequence(shell):
    model = shell.model("g (float[3] x) => (y) { r = Log(x) y = SplitToSequence(r) }")
    found = shell.json("run", model, "-i", "x=1,0,-1", "--trace")["trace"][-1]["outputs"]["y"]
    assert (found["max"], found["non_finite"]) == (0, 2)


def test_a_trace_in_json_outlives_a_failure(shell):
    model = shell.model("g (float[2,3] x) => (y) { [good] r = Relu(x) [bad] y = MatMul(r, r) }")
    found = shell.json("run", model, "--trace", status=1)
    assert [step["name"] for step in found["trace"]] == ["good"]
    assert found["error"].startswith('MatMul "bad"')


@pytest.mark.parametrize(
    ("name", "advice"),
    [("double", 'that is a node, which gives "y"'), ("w", 'outside Loop "loop": --trace')],
)
def test_a_name_that_is_no_value_of_the_main_graph(shell, loop, name, advice):
    assert advice in shell.error("run", *loop, "--output", name)


@pytest.mark.parametrize("broken", ["Frob(a)", "MatMul(a, a)"])
def test_a_part_is_cut_out_of_a_model_that_cannot_run(shell, broken):
    model = shell.model(f"""g (float[2,3] x) => (y) <float[2,3] b> {{
        r = Relu(x) a = Neg(r) [broken] b = {broken} y = Abs(b) }}""")
    shell("convert", model, "--from", "r", "--to", "a", "-o", "before.onnx")
    assert shell.json("run", "before.onnx")["outputs"]["a"]["shape"] == [2, 3]
    assert shell.json("convert", model, "--from", "b", "-o", "after.onnx")["inputs"] == ["b"]


def test_a_part_with_an_unknown_operator_is_refused(shell):
    model = shell.model("g (float[2] x) => (y) { [odd] a = Frob(x) y = Abs(a) }")
    assert 'Frob "odd": needs' in shell.error("convert", model, "--to", "a", "-o", "part.onnx")
    assert 'hidden by Frob "odd"' in shell.error("convert", model, "--from", "a", "-o", "part.onnx")
    assert shell.files() == ["m.onnx"]
