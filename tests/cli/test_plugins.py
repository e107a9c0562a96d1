import sys
from pathlib import Path

import onnx
import pytest

from interp.ops import registry
from tests.helpers import f32, node_model

PLUGIN = """import interp

@interp.custom_op("example::Cube")
def cube(x):
    return x * x * x
"""


@pytest.fixture(autouse=True)
def _files(shell, monkeypatch):
    monkeypatch.setattr(registry, "_custom", {})
    Path("cubes.py").write_text(PLUGIN)
    onnx.save(node_model("example::Cube", [f32([1, 2])])[0], "m.onnx")


@pytest.mark.parametrize(
    "command", [["run"], ["inspect"], ["bench", "--runs", 1], ["convert", "-o", "n.onnx"], ["grad"]]
)
def test_every_model_command_takes_one(shell, command):
    refusal = "unknown operator" if command[0] == "inspect" else "does not know:"
    assert f"{refusal} example::Cube" in shell(*command, "m.onnx", status=1).stderr
    shell(*command, "m.onnx", "--plugin", "cubes.py")


def test_a_module_serves_too(shell, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    found = shell.json("run", "m.onnx", "-i", "2,3", "--plugin", "cubes")
    del sys.modules["cubes"]
    assert found["outputs"]["y0"]["values"] == [8, 27]


def test_its_operators_are_listed(shell):
    (found,) = shell.json("ops", "cube", "--plugin", "cubes.py")["operators"]
    assert (found["domain"], found["expansion"]) == ("example", True)


def test_the_check_finds_a_wrong_backward(shell):
    Path("wrong.py").write_text(f"{PLUGIN}\ncube.backward(lambda x, out, grad: 2 * x * x * grad)")
    assert "passes" in shell("grad", "m.onnx", "--check", "--plugin", "cubes.py").stdout
    found = shell.json("grad", "m.onnx", "--check", "--plugin", "wrong.py", status=1)
    assert not found["check"]["passed"]


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("absent.py", None, "the plugin absent.py: there is no such file"),
        ("absent.module", None, "there is no such module"),
        ("", None, "there is no such file"),
        ("p.py", "import absent", "raised ModuleNotFoundError (p.py, line 1)"),
        ("p.py", "def", "invalid syntax (p.py, line 1)"),
        ("p.py", "raise SystemExit(0)", "raised SystemExit"),
        ("p.py", "import interp\ninterp.custom_op('Relu')", "p.py: a custom operator needs"),
    ],
)
def test_a_plugin_that_cannot_be_loaded(shell, name, code, message):
    if code:
        Path(name).write_text(code)
    assert message in shell("run", "m.onnx", "--plugin", name, status=1).stderr


def test_what_a_plugin_prints_stays_out_of_the_results(shell):
    Path("chatty.py").write_text('print("ready")')
    result = shell("ops", "Abs", "--json", "--plugin", "chatty.py")
    assert "ready" in result.stderr and "ready" not in result.stdout
