"""Names that differ only by a number are folded wherever they are listed."""

import onnx
import pytest
from click.testing import CliRunner

import interp
from interp.cli.main import commands
from interp.support.numbered import fold_names, fold_rows
from tests.helpers import parse_model

LAYERS = range(30)
INPUTS = ", ".join(f'float[n] "past.{n}.key"' for n in LAYERS)
OUTPUTS = ", ".join(f'float[n] "present.{n}.key"' for n in LAYERS)
NODES = " ".join(f'"present.{n}.key" = Add(x, "past.{n}.key")' for n in LAYERS)
MODEL = f"g (float[n] x, {INPUTS}) => ({OUTPUTS}) {{ {NODES} }}"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x0 x1 x2", "x0 x1 x2"),
        ("a k0 v0 k1 v1 k2 v2 k3 v3 b", "a k{0..3} v{0..3} b"),
        ("k10 k9 k8 k5 k4 k1", "k{1,4,5,8..10}"),
        ("f16.08 f16.09 f16.10 f16.11", "f16.{08..11}"),
        ("a0.0 a0.1 a1.0 a2.0 a3.0 a4.0", "a{0..4}.0 a0.1"),
    ],
)
def test_names(names, expected):
    assert fold_names(names.split()) == expected.split()


def test_rows_that_differ_stay_apart():
    assert fold_rows((f"k{n}", n == 3) for n in range(5)) == [("k{0..2,4}", False), ("k3", True)]


@pytest.mark.parametrize("inputs", [{"x": [1]}, {"y": [1]}])
def test_errors_and_summaries(inputs):
    model = interp.load(parse_model(MODEL))
    with pytest.raises(interp.InputError) as raised:
        model.run(inputs)
    for text in (str(raised.value), repr(model), model._repr_html_()):
        assert "past.{0..29}.key" in text
        assert "past.7.key" not in text


@pytest.mark.parametrize(
    "words",
    [
        "inspect",
        "profile --runs 1",
        "bench --runs 1",
        "run -i x=1",
        "run -i 1",
        "run -o y.npz",
        "grad",
    ],
)
def test_commands(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse_model(MODEL), "m.onnx")
    printed = CliRunner().invoke(commands, [*words.split(), "m.onnx"]).output
    assert ".{0..29}.key" in printed
    assert "past.7.key" not in printed
