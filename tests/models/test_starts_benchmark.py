"""The benchmark of starts, on models that need no download. No test depends on a time."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.process import EngineError
from benchmarks.starts.install import Install, open_install, output_of
from benchmarks.starts.measure import Figures, measure_starts
from benchmarks.starts.report import markdown
from benchmarks.starts.sharing import HAS_PSS, PROCESSES, Sharing, total_pss
from benchmarks.starts.timing import Job, Starts, time_process, time_starts
from tests.cpu.sketch import text_model
from tests.helpers import node_model, normal

MIB = 2**20
PYTHON = Path(sys.executable)


def job_of(folder, proto, feeds):
    folder.mkdir()
    onnx.save(proto, folder / "model.onnx")
    np.savez(folder / "in.npz", **feeds)
    return Job(folder / "model.onnx", folder / "in.npz")


def test_the_digits_model_gets_a_row_and_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path / "cache"))
    figures = measure_starts(["digits"], threads=1, rounds=1, folder=Path(sys.prefix))
    starts = figures.starts["digits"]
    assert 10 * MIB < starts.warm_memory < 1000 * MIB > starts.peer_memory > 10 * MIB
    assert f"| digits | {starts.cold:.2f} s | {starts.warm:.2f} s |" in markdown(figures)
    assert list(tmp_path.iterdir()) == []


def test_wrong_outputs_get_no_time(tmp_path):
    job = job_of(tmp_path / "job", *node_model("RandomNormalLike", [normal(100)], opset=21))
    install = Install(PYTHON, PYTHON.with_name("interp"), PYTHON)
    with pytest.raises(EngineError, match='"y0" has a relative error'):
        time_starts(install, job, tmp_path / "cache", threads=1, rounds=1)


def test_a_process_that_fails_gets_no_time():
    with pytest.raises(EngineError, match="status 1:\nno such model"):
        time_process(PYTHON, "-c", "raise SystemExit('no such model')")


def test_peak_memory_is_the_childs_own():
    ballast = b"x" * (200 * MIB)
    usage = time_process(PYTHON, "-c", f"print(len(b'x' * {50 * MIB}))")
    assert usage.printed == str(50 * MIB)
    assert 50 * MIB < usage.peak_memory < len(ballast) / 2


def test_a_target_folder_is_imported_in_place_of_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    target = tmp_path / "target"
    (target / "bin").mkdir(parents=True)
    with pytest.raises(EngineError, match="no bin/interp"):
        open_install(target, tmp_path)
    (target / "bin/interp").write_text("import interp, numpy; print(interp.__file__)")
    (target / "interp.py").touch()
    install = open_install(target, tmp_path)
    assert output_of(install.python, install.script).strip() == str(target / "interp.py")
    assert list(target.glob("__pycache__/interp.*.pyc"))


@pytest.mark.skipif(not HAS_PSS, reason="this system reports no PSS")
def test_each_server_on_onnx_runtime_holds_a_copy(tmp_path):
    def pss(size):
        proto = text_model(f"float[{size}] x", "y = MatMul(x, w)", w=normal(size, size))
        job = job_of(tmp_path / str(size), proto, {"x": normal(size)})
        return total_pss(PYTHON, "onnxruntime", job, threads=1)

    assert 0.9 < (pss(2048) - pss(2)) / (PROCESSES * 16 * MIB) < 4


def test_the_report_has_geometric_means_and_copies():
    starts = {"a": Starts(2, 1, 1, MIB, 4 * MIB), "b": Starts(16, 0.5, 2, MIB, 25 * MIB)}
    sharing = {"interp, warm": Sharing(500 * MIB, 100 * MIB, 1.25)}
    lines = markdown(Figures(2, 5, starts, 1.0, sharing)).splitlines()
    assert "| b | 16.00 s | 0.50 s | 2.00 s | 1 MiB | 25 MiB | 8.00 | 0.25 | 0.04 |" in lines
    assert "| geometric mean |  |  |  |  |  | 4.00 | 0.50 | 0.10 |" in lines
    assert "| interp, warm | 500 MiB | 100 MiB | 1.25 |" in lines
    assert "reports no PSS" in markdown(Figures(2, 5, starts, 1.0, {}))
    assert "PSS" not in markdown(Figures(2, 5, starts, 1.0, None))
