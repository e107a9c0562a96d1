"""`LoDArray`, and LoD on the command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import interp
from interp.cli.main import commands
from interp.tools.conformance.paddle_suite import Row, program_of
from tests.paddle.archives import archive_path, read_archive

ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)


@pytest.fixture
def pools(tmp_path):
    """Pools the last level of `x0` for its first output, and then the other for its second."""
    return read_archive(archive_path("sequences", "2.6.2"))["two-levels"].write_model(tmp_path)


def command(*arguments):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("lod", "message"),
    [
        ([0, 2, 6], "list of lists of integer offsets"),
        ([[0, 2.5, 6]], "list of lists of integer offsets"),
        ([[2, 4]], "must rise from 0 to 6, the number of rows"),
        ([[0, 4, 2, 6]], "must rise from 0 to 6"),
        ([[0, 7]], "must rise from 0 to 6"),
        ([[]], "must rise from 0 to 6"),
        ([[0, 6], [0, 2, 6]], "must rise from 0 to 2, the number of sequences in the next level"),
    ],
)
def test_bad_offsets(lod, message):
    with pytest.raises(interp.InputError, match=message):
        interp.LoDArray(ROWS, lod)


def test_offsets_are_no_input_of_their_own(pools):
    assert [info.name for info in interp.load(pools).inputs] == ["x0"]


@pytest.mark.parametrize("x", [ROWS, interp.LoDArray(ROWS, [[0, 6]])])
def test_a_sequence_operator_needs_its_levels(pools, x):
    with pytest.raises(interp.InputError, match=r'"x0" needs \d or more levels of LoD'):
        interp.load(pools).run({"x0": x})


def test_lod_goes_in_and_out_of_the_command(pools, tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    inputs = "-i", f"x0={tmp_path}/x.npy", "-i", "x0@LOD=[[0, 2, 3], [0, 1, 4, 6]]"
    inner, outer = json.loads(command("run", pools, *inputs, "--json"))["outputs"].values()
    assert (inner["values"], inner["lod"]) == ([[0, 1], [6, 7], [10, 11]], [[0, 2, 3]])
    assert (outer["values"], "lod" in outer) == ([[12, 16], [20, 22]], False)
    assert "LoD: [0, 2, 3]" in command("run", pools, *inputs)


def test_archives_hold_lod_and_the_command_takes_the_rules(tmp_path):
    row = Row("reduce_sum", "", [ROWS], {"dim": [1]}, [])
    (tmp_path / "m.pdmodel").write_bytes(program_of(row, version=(2, 6, 2)))
    np.savez(tmp_path / "in.npz", **{"X": ROWS, "X@LOD/0": [0, 2, 6]})
    arguments = "run", tmp_path / "m", "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    command(*arguments, "--paddle-rules", "classic")
    with np.load(tmp_path / "out.npz") as archive:
        assert archive["y0@LOD/0"].tolist() == [0, 2, 6]
    command(*arguments)
    with np.load(tmp_path / "out.npz") as archive:
        assert list(archive) == ["y0"]


def test_the_conformance_command_runs_the_classic_rules():
    report = command("conformance", "--suite", "paddle", "-k", "unstack", "-j", 1, "--no-optimize")
    assert "12 passed, of 12" in report


def test_a_model_that_reads_lod_is_not_saved(pools, tmp_path):
    with pytest.raises(interp.UnsupportedError, match=r'LoD of "x0".*sequence_pool'):
        interp.load(pools).save(tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
