import json
import sys
from pathlib import Path

import numpy as np
import pytest

MODEL = "g (float[n,3] x) => (y) { [fc] h = MatMul(x, w) [act] y = Relu(h) }"


@pytest.fixture
def model(shell):
    return shell.model(MODEL, w=np.ones((3, 2), np.float32))


def test_the_text_output(shell, model):
    text = shell("profile", model, "--runs", 2).stdout
    assert all(part in text for part in ("By operator", 'MatMul "fc" + Relu', "Peak memory"))


def test_the_json_output_with_a_trace_and_a_report(shell, model):
    files = "--trace", "t.json", "--report", "r.html"
    found = shell.json("profile", model, "--dim", "n=5", "--runs", 3, *files)
    assert (found["runs"], found["flops"], found["inputs"]) == (3, 60, {"x": "float32[5, 3]"})
    assert [cost["name"] for cost in found["operators"]] == ["MatMul"]
    assert found["steps_ms"] == pytest.approx(sum(cost["ms"] for cost in found["nodes"]))
    assert json.loads(Path("t.json").read_text())["traceEvents"][-1]["name"] == 'MatMul "fc"'
    assert "<title>m.onnx</title>" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("option", ["--trace", "--report"])
def test_a_file_that_cannot_be_written_is_refused_first(shell, model, option):
    assert "its folder does not exist" in shell.error("profile", "absent.onnx", option, "no/out")
    assert "cannot be written as .onnx" in shell.error("profile", model, option, model, status=2)


def test_a_report_names_the_extra_that_it_needs(shell, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "[report]" in shell.error("profile", model, "--report", "r.html")
    assert shell.files() == [model]
