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


def test_the_same_for_people(shell, model):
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
    assert 'MatMul "fc"' in shell.error("inspect", "m.onnx", "--shapes")


def test_text_from_the_file_cannot_steer_the_terminal(shell, model):
    proto = onnx.load(model)
    proto.doc_string = "\x1b]0;title\x07"
    onnx.save(proto, model)
    assert r"\x1b]0;title\x07" in shell("inspect", model).stdout
