"""The folder of machine code."""

import shutil
from dataclasses import replace

import pytest

from interp.backends.cpu.codegen import objects
from interp.backends.cpu.routines.tiles import ProductTile
from interp.backends.cpu.target import LEVELS, host_target
from interp.runtime.progress import reporting
from tests.cpu.processes import start, words_of

_REPORT = "run(); print(*compiled, *{'numba', 'onnx', 'ml_dtypes'}.intersection(sys.modules))"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes have filled at the same time."""
    folder = tmp_path_factory.mktemp("cache")
    reports = list(map(words_of, [start(_REPORT, folder) for _ in range(2)]))
    assert {"sweep", "formula", "numba"} <= {word for report in reports for word in report}
    return folder


def test_two_processes_leave_one_whole_file_for_each_function(filled):
    files = sorted((path.name.rpartition("_")[0], path.suffix) for path in filled.glob("*/*"))
    assert files == [(name, ".o") for name in ("formula", "run_steps", "serve", "sweep")]


def test_a_warm_process_compiles_nothing_and_imports_no_compiler(filled):
    assert words_of(start(_REPORT, filled)) == []


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-100], lambda code: code[:200] + b"?" + code[201:]],
    ids=["empty", "cut short", "one byte"],
)
def test_a_damaged_file_is_made_again(filled, tmp_path, damage):
    folder = shutil.copytree(filled, tmp_path / "cache")
    (path,) = folder.glob("kernels/formula_*")
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert words_of(start(_REPORT, folder)) == ["formula"]
    assert path.read_bytes() == whole


def test_a_file_that_cannot_be_replaced_leaves_no_litter(filled, tmp_path):
    folder = shutil.copytree(filled, tmp_path / "cache")
    (path,) = folder.glob("kernels/formula_*")
    path.unlink()
    path.mkdir()
    assert words_of(start(_REPORT, folder)) == ["formula"]
    assert not list(folder.glob("kernels/*.partial"))


def _compiled(folder, monkeypatch, routine, target):
    """What a process that has loaded nothing yet would compile."""
    names = []
    with monkeypatch.context() as patch, reporting(names.append):
        patch.setenv("INTERP_CACHE_DIR", str(folder))
        patch.setattr(objects, "_addresses", {})
        assert objects.address_of(routine, target)
    return names


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for _ in range(2):
        assert _compiled(tmp_path / "file" / "cache", monkeypatch, ProductTile(1), host_target())


def test_code_is_kept_apart_by_routine_processor_and_source(tmp_path, monkeypatch):
    host = host_target()
    other_level = LEVELS["portable" if host.level.name != "portable" else "neon"]
    keys = [
        (ProductTile(1), host),
        (ProductTile(2), host),
        (ProductTile(1), replace(host, level=other_level)),
        (ProductTile(1), replace(host, cpu="generic")),
    ]
    assert all(_compiled(tmp_path, monkeypatch, *key) for key in keys)
    assert not any(_compiled(tmp_path, monkeypatch, *key) for key in keys)
    monkeypatch.setattr(objects, "_source_digest", lambda folder: "edited")
    assert _compiled(tmp_path, monkeypatch, *keys[0])
