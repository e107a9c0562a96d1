from pathlib import Path

import pytest

from tests.debugging.faults import spoil_fusion
from tests.debugging.graphs import COUNTDOWN, LAYERS, WEIGHTS, planted
from tests.helpers import f32


@pytest.fixture
def twins(shell):
    changed = WEIGHTS | {"w2": planted(WEIGHTS["w2"], (4, 1), 3)}
    return (
        shell.model(LAYERS, "a.onnx", **WEIGHTS),
        shell.model(LAYERS, "b.onnx", **changed),
        "--dim",
        "n=8",
    )


@pytest.mark.parametrize("against", ["unoptimized", "onnxruntime", "cpu"])
def test_one_model_run_in_two_ways(shell, twins, against):
    out = shell("compare", "a.onnx", "--against", against, "--case", "case").stdout
    assert f"Reference  a.onnx ({against})" in out
    assert out.endswith("Every node and every output is within the tolerance.\n")
    assert shell.files() == ["a.onnx", "b.onnx"]


def test_the_first_node_and_its_weight_are_named(shell, twins):
    out = shell("compare", *twins, status=1).stdout
    assert 'The first node over the tolerance is MatMul "second"' in out
    assert 'its weight "w2" differs: [4, 1] is 3, not' in out
    found = shell.json("compare", *twins, status=1)
    assert (found["cause"], found["first"]["value"], [*found["weights"]]) == ("node", "m", ["w2"])
    assert [node["differs"] for node in found["nodes"]] == [False, False, False, True, False]
    shell("compare", *twins, "--rtol", 100)


def test_the_case_shows_the_difference_until_it_is_mended(shell, twins, monkeypatch):
    with monkeypatch.context() as patch:
        spoil_fusion(patch, "Add", "Relu", wrong="Abs")
        assert "Run together" in shell("compare", "a.onnx", "--case", "case", status=1).stdout
    shell("conformance", "case", "-j", 1, "--no-optimize")
    shell("compare", *twins, "--case", "case", status=1)
    assert (
        '"m" differs in' in shell("conformance", "case", "-j", 1, "--no-optimize", status=1).stdout
    )


def test_the_case_of_a_node_inside_a_loop(shell):
    a, b = (
        shell.model(COUNTDOWN.replace("Sqrt", op), f"{op}.onnx", step=f32(1))
        for op in ("Abs", "Relu")
    )
    shell("compare", a, b, "-i", "x=9,0.5", "-i", "trips=1", "--case", "case", status=1)
    found = shell.json("run", "case/model.onnx", "-i", "case/test_data_set_0/input_0.pb")
    assert found["outputs"]["root"]["values"] == [8, 0]


def test_a_case_replaces_no_other_files(shell, twins):
    Path("mine").mkdir()
    Path("mine/model.onnx").write_text("precious")
    assert "holds other files" in shell.error("compare", *twins, "--case", "mine")
    assert "is not a folder" in shell.error("compare", *twins, "--case", "a.onnx/case")
    assert Path("mine/model.onnx").read_text() == "precious"


def test_the_report_holds_the_finding(shell, twins):
    renamed = LAYERS.replace("] x)", "] in)").replace("(x,", "(in,")
    shell.model(renamed, "b.onnx", **WEIGHTS | {"w2": -WEIGHTS["w2"]})
    shell("compare", *twins, "--report", "out.html", status=1)
    page = Path("out.html").read_text()
    assert "error made" in page
    assert "The first node over the tolerance is MatMul" in page


@pytest.mark.parametrize("words", ["", "a b c", "a --rtol nan", "a --atol -1", "a --no-optimize"])
def test_wrong_usage(shell, words):
    assert "Usage: " in shell.error("compare", *words.split(), status=2)


def test_an_unknown_way_is_explained(shell, twins):
    assert "takes a device, unoptimized or" in shell.error("compare", "a.onnx", "--against", "ort")
