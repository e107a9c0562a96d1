import onnx
import pytest

from tests.helpers import normal


@pytest.fixture
def model(shell):
    return shell.model(
        "g (float[n, 20] x) => (float[n, 20] y) { y = MatMul(x, w) }", w=normal(20, 20)
    )


def test_the_new_file_gives_the_same_outputs(shell, model):
    assert shell("convert", model, "-o", "out.onnx").stderr == "Wrote out.onnx (ai.onnx 18).\n"
    onnx.checker.check_model("out.onnx", full_check=True)
    old, new = (shell.json("run", name, "--no-optimize") for name in (model, "out.onnx"))
    assert new == old


def test_json_names_both_files(shell, model):
    assert shell.json("convert", model, "-o", "out.onnx", "--external-data") == {
        "file": "out.onnx",
        "data_file": "out.onnx.data",
        "opsets": {"ai.onnx": 18},
        "ir_version": 8,
    }
    assert shell.files() == ["m.onnx", "out.onnx", "out.onnx.data"]


def test_the_output_is_required(shell, model):
    assert "--out" in shell.error("convert", model, status=2)


def test_the_output_is_checked_before_the_model_is_loaded(shell):
    assert "its folder does not exist" in shell.error("convert", "absent.onnx", "-o", "no/out.onnx")


def test_a_refusal_names_the_operator_and_writes_nothing(shell):
    model = shell.model("g (int8[2, 2] x) => (int8[2, 2] y) { y = MatMul(x, x) }")
    assert "MatMul: its A cannot be a tensor(int8)" in shell.error("convert", model, "-o", "o.onnx")
    assert shell.files() == [model]


@pytest.mark.parametrize(
    "name", ["inference.pdmodel", "inference.json", "x.npy", "m.tflite", "m.onnx.gz"]
)
def test_a_name_of_another_format_is_refused(shell, model, name):
    assert "the format is .onnx" in shell.error("convert", model, "-o", name, status=2)
    assert shell.files() == [model]
