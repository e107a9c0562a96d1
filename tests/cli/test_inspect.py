import numpy as np
import onnx
import pytest

MODEL = """g (float[batch,3] x) => (float[batch,2] y) {
    [fc] h = MatMul(x, w)
    s = Add(h, b)
    y = Add(s, s)
}"""


@pytest.fixture
def model(shell):
    return shell.model(MODEL, w=np.ones((3, 2), np.float32), b=np.ones(2, np.float32))


def test_the_facts_of_a_model(shell, model):
    found = shell.json("inspect", model)
    assert found["inputs"] == [
        {"name": "x", "type": "float32[batch, 3]", "dtype": "float32", "shape": ["batch", 3]}
    ]
    assert found["outputs"][0]["shape"] == ["batch", 2]
    assert (found["opsets"]["ai.onnx"], found["parameters"], found["weight_bytes"]) == (23, 8, 32)
    assert list(found["operators"].items()) == [("Add", 2), ("MatMul", 1)]
    assert "nodes" not in found


def test_the_facts_as_text(shell, model):
    lines = [" ".join(line.split()) for line in shell("inspect", model).stdout.splitlines()]
    assert {"Parameters 8 (32 bytes)", "x float32[batch, 3]", "Add 2", "MatMul 1"} <= set(lines)


def test_shapes_of_every_node(shell, model):
    nodes = shell.json("inspect", model, "--shapes")["nodes"]
    assert [node["outputs"][0]["shape"] for node in nodes] == [["batch", 2]] * 3
    text = shell("inspect", model, "--shapes", "--dim", "batch=4").stdout
    assert "MatMul  fc  h  float32[4, 2]" in text
    assert "batch" not in text


def test_shapes_that_do_not_fit_are_explained(shell):
    shell.model(MODEL, w=np.ones((5, 2), np.float32), b=np.ones(2, np.float32))
    shell("inspect", "m.onnx")
    result = shell("inspect", "m.onnx", "--shapes", status=1)
    assert 'Error: m.onnx: cannot run: MatMul "fc"' in result.stderr
    assert "Problems (1)" in result.stdout


def test_control_characters_from_the_file_are_escaped(shell, model):
    proto = onnx.load(model)
    proto.doc_string = "\x1b]0;title\x07"
    onnx.save(proto, model)
    assert r"\x1b]0;title\x07" in shell("inspect", model).stdout


@pytest.mark.parametrize("options", [["--shapes"], ["--stage", "typed"], ["--stage", "lowered"]])
def test_a_name_stays_text_on_one_line(shell, model, options):
    proto = onnx.load(model)
    proto.graph.node[0].name = "[red]a\nb\x1b[2J\u202e"
    onnx.save(proto, model)
    assert r"[red]a\nb\x1b[2J\u202e" in shell("inspect", model, *options).stdout


def test_costs_for_given_dims(shell, model):
    assert shell.json("inspect", model)["flops"] == "12*batch"
    found = shell.json("inspect", model, "--dim", "batch=1000")
    assert (found["flops"], found["peak_memory_bytes"]) == (12_000, 12_000 + 2 * 8_000)
    assert "12.0 kFLOP" in shell("inspect", model, "--dim", "batch=1000").stdout


def test_guards(shell):
    shell.model("g (float[n] x) => (y, z) { [halves] y, z = Split<num_outputs=2>(x) }")
    assert shell.json("inspect", "m.onnx")["conditions"] == []
    shell.model("g (float[n] x) => (y) { [rows] y = Reshape(x, s) }", s=np.array([-1, 4]))
    assert 'n is a multiple of 4  Reshape "rows"' in shell("inspect", "m.onnx").stdout


def test_a_model_that_cannot_be_loaded_is_shown_with_all_its_problems(shell):
    shell.model("g (float[2] x) => (y, z) { [a] y = Frob(x) [b] z = Relu<nonsense=1>(x) }")
    found = shell.json("inspect", "m.onnx", "--report", "r.html", status=1)
    assert [each["node"] for each in found["problems"]] == ['Frob "a"', 'Relu "b"']
    assert found["operators"] == {"Frob": 1, "Relu": 1}
    assert shell.files() == ["m.onnx", "r.html"]


def test_fusions(shell, model):
    (fusion,) = shell.json("inspect", model, "--fusions")["fusions"]
    assert (fusion["made"], fusion["nodes"][0], len(fusion["nodes"])) == (True, 'MatMul "fc"', 3)
    assert 'MatMul + Add + Add producing "y"' in shell("inspect", model, "--fusions").stdout
