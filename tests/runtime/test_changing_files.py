"""Files that change under a loaded model: the old result, or an error that names the file."""

import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import interp
from tests.cpu.sketch import quarters, text_model
from tests.paddle.archives import archive_path, read_archive

TABLE = quarters(4096, 8)
FEEDS = {"ids": np.array([0, 2000, 4095])}
EXPECTED = -TABLE[FEEDS["ids"]]


@pytest.fixture
def data(tmp_path):
    proto = text_model("int64[n] ids", "e = Gather(table, ids); y = Neg(e)", table=TABLE)
    return interp.load(proto).save(tmp_path / "m.onnx", external_data=True).data_file


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("interp.support.mapping.COPIED_BYTES", 0)


def _truncate(path):
    os.truncate(path, 0)


def _rewrite(path):
    path.write_bytes(b"\1" * path.stat().st_size)


def _patch(path):
    with path.open("r+b") as file:
        file.seek(2000 * 32)
        file.write(b"\1" * 32)


def _rewrite_with_the_old_time(path):
    status = path.stat()
    _rewrite(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _patch_and_delete(path):
    _patch(path)
    path.unlink()


def _move_and_truncate(path):
    _truncate(path.rename(path.with_name("old")))


def _replace(path):
    path.with_name("new").write_bytes(b"other")
    path.with_name("new").replace(path)


WRITES = _truncate, _rewrite, _patch, _rewrite_with_the_old_time
WRITES += _patch_and_delete, _move_and_truncate


@pytest.mark.parametrize("change", WRITES)
def test_a_small_file_is_copied_and_may_change(data, change):
    model = interp.load(data.parent)
    change(data)
    _truncate(data.with_suffix(""))
    np.testing.assert_array_equal(model.run(FEEDS)["y"], EXPECTED)


@pytest.mark.parametrize("change", WRITES)
@pytest.mark.parametrize(("runs", "optimize"), [(0, True), (2, True), (1, False)])
def test_a_large_file_that_is_written_to_is_named(data, as_if_large, change, runs, optimize):
    model = interp.load(data.parent, optimize=optimize)
    for _ in range(runs):
        model.run(FEEDS)
    change(data)
    with pytest.raises(interp.ModelError, match=f"{data.name} was changed"):
        model.run(FEEDS)


@pytest.mark.parametrize("change", [_replace, os.unlink, lambda path: path.chmod(0o400)])
@pytest.mark.parametrize("has_descriptor", [True, False])
def test_a_large_file_may_be_replaced(data, as_if_large, monkeypatch, change, has_descriptor):
    if not has_descriptor:
        monkeypatch.setattr("interp.support.mapping._duplicate_descriptor", lambda file: None)
    model = interp.load(data.parent)
    change(data)
    np.testing.assert_array_equal(model.run(FEEDS)["y"], EXPECTED)


def test_a_file_is_watched_when_descriptors_are_scarce(data, as_if_large, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda name: 4)
    model = interp.load(data.parent)
    _patch(data)
    with pytest.raises(interp.ModelError, match=data.name):
        model.run(FEEDS)


@pytest.mark.parametrize(
    "use",
    [
        lambda model, _: model.run(FEEDS, ["e"]),
        lambda model, _: model.extract(outputs=["e"]).run(FEEDS),
        lambda model, _: model.backward(FEEDS, {"y": EXPECTED}, ["table"]),
        lambda model, _: model.infer_shapes(),
        lambda model, _: model.steps(FEEDS),
        lambda model, _: interp.check_finite(model, FEEDS),
        lambda model, _: pickle.dumps(model),
        lambda model, folder: model.save(folder / "copy.onnx"),
    ],
    ids=["later plan", "extract", "backward", "shapes", "steps", "finite", "pickle", "save"],
)
def test_all_that_reads_weights_checks_their_file(data, as_if_large, use):
    model = interp.load(data.parent)
    model.run(FEEDS)
    _truncate(data)
    with pytest.raises(interp.ModelError, match=data.name):
        use(model, data.parent)
    assert sorted(path.name for path in data.parent.iterdir()) == ["m.onnx", data.name]


def test_a_change_that_was_seen_cannot_be_undone(data, as_if_large):
    model, contents, status = interp.load(data.parent), data.read_bytes(), data.stat()
    _rewrite(data)
    for _ in range(2):
        with pytest.raises(interp.ModelError, match=data.name):
            model.run(FEEDS)
        data.write_bytes(contents)
        os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_change_between_two_steps(data, as_if_large):
    steps = interp.load(data.parent).steps(FEEDS)
    _rewrite(data)
    with pytest.raises(interp.ModelError, match=data.name):
        next(steps)


def test_a_pickled_copy_needs_no_file(data, as_if_large):
    copy = pickle.loads(pickle.dumps(interp.load(data.parent)))
    _truncate(data)
    np.testing.assert_array_equal(copy.run(FEEDS)["y"], EXPECTED)


def test_paddles_parameter_file(tmp_path, as_if_large):
    recording = read_archive(archive_path("control", "2.6.2"))["if-then-while"]
    model = interp.load(prefix := recording.write_model(tmp_path))
    _truncate(prefix.with_suffix(".pdiparams"))
    with pytest.raises(interp.ModelError, match=r"\.pdiparams was changed"):
        model.run({x.name: x.array for x in recording.runs[0][0]})


_PRELUDE = """
import mmap, os, sys, numpy as np, interp, interp.support.mapping
interp.support.mapping.COPIED_BYTES = 0
data, ids = sys.argv[1], np.arange(400_000) % 4096
model = interp.load(os.path.dirname(data), threads=3, optimize=sys.argv[2] == "True")
"""
_TRUNCATE_IN_A_RUN = """
class Truncating:
    def __array__(self, *_, **__):
        os.truncate(data, 0)
        return ids
model.run({"ids": ids})
try:
    model.run({"ids": Truncating()})
except interp.ModelError as error:
    print(error, model.source.files[0].mapping.is_lost)
"""
_READ_PAST_ANOTHER_FILE = """
with open(data + ".other", "w+b") as file:
    file.truncate(100)
    pages = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
pages[0]
"""
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="the handler of SIGBUS is Linux's")


def _process(script, *arguments):
    command = [sys.executable, "-c", _PRELUDE + script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


@ON_LINUX
@pytest.mark.parametrize("optimize", [True, False])
def test_a_file_that_is_cut_short_during_a_run(data, optimize):
    done = _process(_TRUNCATE_IN_A_RUN, data, optimize)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{data} was changed" in done.stdout
    assert done.stdout.endswith("True\n")


@ON_LINUX
def test_a_bus_error_elsewhere_still_ends_the_process(data):
    assert _process(_READ_PAST_ANOTHER_FILE, data, False).returncode == -signal.SIGBUS
