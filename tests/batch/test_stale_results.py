"""Whatever decides a result is checked before a finished part counts as done."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import interp
from interp.support import mapping
from interp.tools.batch.user_code import digest_of_code
from interp.tools.plugins import load_plugin
from tests.batch.jobs import TABLE, load, results, write_job
from tests.helpers import f32, parse_model

NEGATE = "g (float[n,1] x) => (float[n,1] y) { y = Neg(x) }"
NAMES = [f"{i}.npy" for i in range(4)]
PLUGIN = """
import functools, interp, numpy as np

{}

@interp.custom_op("test::Stale", shapes=lambda x: x)
def stale(x):
    return x * np.float32({})
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for i, name in enumerate(NAMES):
        np.save(f"in/{name}", f32([i]))


def rewrite(path, content):
    """Change a file, but neither its size nor its time of modification."""
    before = Path(path).stat()
    Path(path).write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("source", ["in", "in/t.csv", "in/t.parquet", "in/structs.parquet"])
def test_only_the_part_of_a_changed_file_is_computed_again(source):
    def run():
        report = interp.run_batch(load(NEGATE), source, "out", part_size=2)
        return report.resumed, len(report.notes), np.ravel(results("out")["y"]).tolist()

    Path("in/t.csv").write_text("\n".join(["x", *NAMES]))
    pq.write_table(pa.table({"x": NAMES}), "in/t.parquet")
    pq.write_table(pa.table({"x": [{"path": name} for name in NAMES]}), "in/structs.parquet")
    assert run() == (0, 0, [0, -1, -2, -3])
    rewrite("in/0.npy", Path("in/0.npy").read_bytes())
    assert run() == (4, 0, [0, -1, -2, -3])
    rewrite("in/3.npy", Path("in/1.npy").read_bytes())
    assert run() == (2, 1, [0, -1, -2, -1])


def test_a_row_whose_file_was_missing_is_computed_once_it_is_there():
    Path("in/t.csv").write_text("x\n1.npy\nlate.npy\n")
    assert interp.run_batch(load(NEGATE), "in/t.csv", "out").failed == 1
    np.save("in/late.npy", f32([9]))
    assert interp.run_batch(load(NEGATE), "in/t.csv", "out").failed == 0
    assert results("out")["y"] == [[-1], [-9]]


def test_each_table_of_a_folder_points_from_where_it_lies():
    for folder, value in ("a", 1), ("b", 2):
        Path("shards", folder).mkdir(parents=True)
        np.save(f"shards/{folder}/x.npy", f32([value]))
        pq.write_table(pa.table({"x": ["x.npy"]}), f"shards/{folder}/t.parquet")
    interp.run_batch(load(NEGATE), "shards/*/*.parquet", "out")
    assert results("out")["y"] == [[-1], [-2]]


@pytest.mark.parametrize(
    ("setup", "factor"),
    [
        ("", "FACTOR"),
        ("K = {'k': [FACTOR], 'names': {'a', 'b'}}", "K['k'][0]"),
        ("K = np.load('in/k.npy')", "K[0]"),
        ("", "np.load('in/k.npy')[0]"),
        ("k = functools.cache(lambda: np.load('in/k.npy'))", "k()[0]"),
        ("def k():\n    with open('log', 'a') as log: log.write('.')\n    return FACTOR", "k()"),
        ("@functools.cache\ndef k(n=FACTOR): return n", "k()"),
        ("k = functools.partial(max, FACTOR)", "k(0)"),
        ("class K:\n    @property\n    def k(self): return FACTOR\nk = K()", "k.k"),
        ("import stale_helper", "stale_helper.K"),
        ("def k():\n    from stale_helper import K\n    return K", "k()"),
    ],
)
def test_changed_code_is_run_again_and_the_same_code_is_not(monkeypatch, setup, factor):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    proto = parse_model(NEGATE.replace("Neg", "test.Stale"))
    proto.opset_import.add(domain="test", version=1)
    Path("t.csv").write_text("x\n1\n")
    Path("plugin.py").touch()
    for value, resumed in (2, 0), (2, 1), (3, 0):
        np.save("in/k.npy", [value])
        Path("stale_helper.py").write_text(f"K = {value}")
        rewrite("plugin.py", PLUGIN.format(setup, factor).replace("FACTOR", str(value)).encode())
        load_plugin("plugin.py")
        report = interp.run_batch(interp.load(proto, optimize=False), "t.csv", "out")
        sys.modules.pop("stale_helper", None)
        assert (report.resumed, results("out")["y"]) == (resumed, [[value]])
    assert "custom operator" in report.notes[0]


def test_a_model_that_declares_other_sizes_is_another_model():
    interp.run_batch(load(NEGATE), "in", "out")
    with pytest.raises(interp.Error, match="another model"):
        interp.run_batch(load(NEGATE.replace("[n,1] x", "[n,1,1] x")), "in", "out")


def test_a_saved_custom_operator_counts_by_what_it_computes():
    for factor in (2, 3):
        scale = interp.custom_op("test::Saved")(lambda x, k=factor: x * k)
        scale.backward(lambda x, y, dy: dy)
        proto = parse_model(NEGATE.replace("Neg", "test.Saved"))
        proto.opset_import.add(domain="test", version=1)
        interp.load(proto).save(f"{factor}.onnx")
    interp.run_batch(interp.load("2.onnx"), "in", "out")
    with pytest.raises(interp.Error, match="another model"):
        interp.run_batch(interp.load("3.onnx"), "in", "out")


def test_changed_external_weights_stop_a_job_and_refuse_its_resumption(tmp_path, monkeypatch):
    def change_weights(report):
        if report.done:
            Path("weights").write_bytes((TABLE + 1).tobytes())

    monkeypatch.setattr(mapping, "COPIED_BYTES", 0)
    path, source = write_job(tmp_path, [[1]] * 9)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    with pytest.raises(interp.ModelError, match="weights"):
        interp.run_batch(interp.load(path), source, "out", part_size=1, progress=change_weights)
    assert all(y == TABLE[[1]].tolist() for y in results("out")["y"])
    with pytest.raises(interp.Error, match="another model"):
        interp.run_batch(interp.load(path), source, "out")


def test_a_lack_of_memory_is_not_recorded_as_a_bad_row(monkeypatch):
    def fail(*_):
        raise interp.InputError("needs more memory than there is") from MemoryError()

    monkeypatch.setattr(model := load(NEGATE), "run", fail)
    with pytest.raises(interp.InputError, match="more memory"):
        interp.run_batch(model, "in", "out")


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("ShapeError", "8f522b39a177b335"),
        ("Tensor", "4a0b3212825166de"),
        ("LoDArray", "b2f0ea1821379cd4"),
    ],
)
def test_names_of_interp_that_an_operator_uses_keep_their_stored_digests(monkeypatch, name, stored):
    monkeypatch.setattr(interp, "__version__", "0.1.0")
    function = SimpleNamespace(module="mine", function=getattr(interp, name))
    assert digest_of_code([function]) == stored
