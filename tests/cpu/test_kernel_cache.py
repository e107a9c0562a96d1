"""The folder of machine code."""

import os
import shutil
from dataclasses import replace

import pytest

from interp.backends.cpu.codegen import elf, keys, loader, prebuilt
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.target import LEVELS
from interp.support import code_cache
from interp.support.progress import on_compile
from tests.cpu.processes import start, words_of

_REPORT = "run(); print(*compiled, *{'numba', 'onnx', 'ml_dtypes'}.intersection(sys.modules))"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes have filled at the same time."""
    folder = tmp_path_factory.mktemp("cache")
    reports = list(map(words_of, [start(_REPORT, folder) for _ in range(2)]))
    assert {"blockwise", "formula", "numba"} <= {word for report in reports for word in report}
    return folder


def test_two_processes_leave_one_whole_file_for_each_function(filled):
    files = sorted((path.name.rpartition("_")[0], path.suffix) for path in filled.glob("*/*"))
    names = "blockwise", *["cpuid"] * elf.IS_NATIVE, "formula", "run_steps", "serve"
    assert files == [(name, ".o") for name in names]


def test_a_warm_process_compiles_nothing_and_imports_no_compiler(filled):
    assert words_of(start(_REPORT, filled)) == []


@pytest.mark.skipif(not elf.IS_NATIVE, reason="LLVM links the code")
def test_a_warm_process_does_not_load_llvm(filled):
    script = "run(); print(*{'llvmlite.binding', 'llvmlite.ir'}.intersection(sys.modules))"
    assert words_of(start(script, filled)) == []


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


def _compiled(folder, monkeypatch, microkernel, target):
    """What a process that has loaded nothing yet would compile."""
    names = []
    with monkeypatch.context() as patch, on_compile(names.append):
        patch.setenv("INTERP_CACHE_DIR", str(folder))
        patch.setattr(loader, "_addresses", {})
        patch.setattr(prebuilt, "FOLDER", folder / "no such folder")
        assert loader.address_of(microkernel, target)
    return names


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for _ in range(2):
        assert _compiled(
            tmp_path / "file" / "cache", monkeypatch, GemmMicrokernel(1), host_processor()
        )


def test_code_is_kept_apart_by_microkernel_processor_and_source(tmp_path, monkeypatch):
    host = host_processor()
    other_level = LEVELS["portable" if host.level.name != "portable" else "neon"]
    cases = [
        (GemmMicrokernel(1), host),
        (GemmMicrokernel(2), host),
        (GemmMicrokernel(1), replace(host, level=other_level)),
        (GemmMicrokernel(1), replace(host, features=f"{host.features},-sse4a")),
    ]
    assert all(_compiled(tmp_path, monkeypatch, *key) for key in cases)
    assert not any(_compiled(tmp_path, monkeypatch, *key) for key in cases)
    monkeypatch.setattr(keys, "toolchain", lambda: "edited")
    assert _compiled(tmp_path, monkeypatch, *cases[0])


def _tile(folder, monkeypatch, vectors=1):
    return _compiled(folder, monkeypatch, GemmMicrokernel(vectors), host_processor())


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
@pytest.mark.parametrize("pattern", ["kernels", "kernels/*"])
def test_code_that_others_can_write_to_is_not_loaded(tmp_path, monkeypatch, pattern, mode):
    assert _tile(tmp_path, monkeypatch)
    assert not _tile(tmp_path, monkeypatch)
    next(tmp_path.glob(pattern)).chmod(mode)
    assert _tile(tmp_path, monkeypatch)


def test_another_users_folder_is_not_used(tmp_path, monkeypatch):
    assert _tile(tmp_path, monkeypatch)
    if os.geteuid() == 0:
        os.chown(tmp_path / "kernels", 54321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert _tile(tmp_path, monkeypatch)
    assert _tile(tmp_path, monkeypatch, 2)
    assert len(list(tmp_path.glob("kernels/*"))) == 1


def test_a_file_under_another_name_is_not_loaded(tmp_path, monkeypatch):
    assert _tile(tmp_path, monkeypatch, 1) and _tile(tmp_path, monkeypatch, 2)
    first, second = tmp_path.glob("kernels/*")
    second.write_bytes(first.read_bytes())
    assert _tile(tmp_path, monkeypatch, 1) + _tile(tmp_path, monkeypatch, 2) == ["gemmmicrokernel"]


def test_the_files_that_were_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("INTERP_CACHE_SIZE", "3500")
    for age in range(10):
        code_cache.cached_code(f"{age}.o", lambda: bytes(1000))
        os.utime(tmp_path / "kernels" / f"{age}.o", (age, age))
    assert sorted(path.stem for path in tmp_path.glob("kernels/*")) == ["7", "8", "9"]


def test_a_full_disk_only_costs_time(tmp_path):
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
from interp.support.code_cache import cached_code
print(len(cached_code("large.o", lambda: bytes(1000))))
"""
    assert words_of(start(script, tmp_path)) == ["1000"]
    assert not list(tmp_path.glob("kernels/large*"))


def test_without_a_home_nothing_is_written_to_the_working_folder(tmp_path, monkeypatch):
    for name in ("INTERP_CACHE_DIR", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", str)
    monkeypatch.chdir(tmp_path)
    assert code_cache.cached_code("small.o", lambda: b"code") == b"code"
    assert not list(tmp_path.iterdir())
