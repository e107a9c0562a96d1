"""Inspection, profiles and comparisons of a plan for a GPU."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import interp
from interp.cli.main import commands
from tests.cuda.checks import steps_of
from tests.helpers import normal, parse_model

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cupy")]

MIXED = """g (float[n,8] x, bool c) => (y, z, i) {
    [product] a = MatMul(x, w) [write] s = Cast<to=8>(a) [read] b = Cast<to=1>(s) [act] y = Relu(b)
    [find] i = NonZero(y)
    [choose] z = If(c) <then_branch = t () => (p) { [text] p = Cast<to=8>(y) },
                        else_branch = e () => (q) { [copy] q = Identity(s) }>
}"""
FEEDS = {"x": normal(4, 8), "c": np.array(True)}


@pytest.fixture
def file(tmp_path):
    onnx.save(parse_model(MIXED, w=normal(8, 8)), tmp_path / "m.onnx")
    return str(tmp_path / "m.onnx")


def inspected(*arguments):
    result = CliRunner().invoke(commands, ["inspect", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_inspect_lists_the_steps_that_a_run_takes_to_the_host(file):
    listed = json.loads(inspected(file, "--device", "cuda", "--json"))["host_steps"]
    assert listed == [['Cast "write"'], ['Cast "read"'], ['Cast "text"']]
    taken = [step for step in steps_of(interp.load(file, "cuda"), FEEDS) if step.on_host]
    assert [[*step.labels] for step in taken] == listed
    assert 'Steps on the host (3)\n  Cast "write"' in inspected(file, "--device", "cuda")
    assert "on the host" not in inspected(file)


def test_a_profile_marks_them(file):
    found = interp.profile(interp.load(file, "cuda"), FEEDS, runs=1)
    kernels = {node.name: node.kernels for node in found.nodes}
    assert kernels['Cast "write"'] == ("definition (on the host)",)
    assert found.total.flops == 2 * 4 * 8 * 8


def test_two_devices_are_compared():
    proto = parse_model("g (float[n,8] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", w=normal(8, 8))
    found = interp.compare(proto, interp.load(proto, "cuda"), {"x": FEEDS["x"]})
    assert ([node.value for node in found.nodes], found.differs) == (["a", "y"], False)
