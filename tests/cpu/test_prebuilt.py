"""The machine code that comes with the package."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import interp
from interp.backends.cpu.codegen import keys, prebuilt
from interp.backends.cpu.codegen.compiler import object_code
from interp.backends.cpu.codegen.host import host_processor, host_triple, levels_of, processor_with
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.formula import Formula
from interp.backends.cpu.elementwise.kernel import blockwise
from interp.backends.cpu.gemm.microkernels import GemmMicrokernel
from interp.backends.cpu.launch import table
from interp.backends.cpu.launch.step_loop import run_steps, serve
from interp.backends.cpu.prebuild import archives, catalogue
from interp.backends.cpu.quantized.dot_products import BYTES, DotMicrokernel
from interp.backends.cpu.target import DOT_PRODUCTS, LEVELS, baseline_processor
from interp.ir.dtypes import FLOAT32
from interp.program.expressions import Term
from models import digits
from tests.cpu.native import TARGETS, Native
from tests.cpu.processes import ROOT, start, words_of
from tests.cpu.sketch import text_model
from tests.helpers import i64, normal

_REPORT = "run(); print(*sorted(compiled), *{'numba'}.intersection(sys.modules))"
_EVERYTHING = ["blockwise", "formula", "run_steps", "serve", "numba"]
_ROW, _SCALAR = OperandLayout(FLOAT32, "adjacent"), OperandLayout(FLOAT32, "repeated")
_FORMULA = Formula((_ROW, _ROW, _SCALAR), (Term("Mul", FLOAT32, (0, 1)),))


def _build(patch, folder, kernels):
    patch.setenv("NUMBA_OPT", "0")
    patch.setattr(prebuilt, "FOLDER", folder)
    patch.setattr(catalogue, "kernels", lambda: kernels)
    patch.setattr(catalogue, "microkernels", lambda level: [_FORMULA])
    patch.setattr(archives, "_MAX_PROCESSES", 1)
    archives.build_archives()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Archives with the kernels of the small model that `start` runs."""
    with pytest.MonkeyPatch.context() as patch:
        _build(patch, folder := tmp_path_factory.mktemp("prebuilt"), [blockwise, run_steps, serve])
    return folder


def test_a_cold_start_on_each_level_needs_no_numba(built, tmp_path, monkeypatch):
    levels = levels_of(host_triple())
    assert {path.name for path in built.iterdir()} == {f"{level.name}.bin" for level in levels}
    for level in levels[levels.index(host_processor().level) :]:
        monkeypatch.setenv("INTERP_CPU", level.name)
        assert words_of(start(_REPORT, tmp_path, built)) == ["formula"]
    assert {path.name.partition("_")[0] for path in tmp_path.glob("kernels/*")} == {"formula"}


@pytest.mark.skipif(not host_processor().level.needs, reason="it compiles for its own features")
def test_a_prebuilt_microkernel_is_what_would_be_compiled(built, monkeypatch):
    monkeypatch.setattr(prebuilt, "FOLDER", built)
    symbol = keys.symbol_of(_FORMULA, host := host_processor())
    compiled = object_code(_FORMULA, keys.narrowed(_FORMULA, host), symbol)
    assert prebuilt.read_archive(host.level)[symbol] == compiled


def test_a_package_for_another_llvmlite_compiles(built, tmp_path):
    script = """
import llvmlite, interp.backends.cpu.codegen.keys as keys
llvmlite.__version__ += ".1"
keys.toolchain.cache_clear()
"""
    assert words_of(start(script + _REPORT, tmp_path, built)) == _EVERYTHING


def test_an_edit_of_any_source_changes_every_symbol(tmp_path, monkeypatch):
    for folder in "backends/cpu", "ir":
        shutil.copytree(keys.PACKAGE / folder, tmp_path / folder)
    seen = [keys.symbol_of(serve, host_processor())]
    monkeypatch.setattr(keys, "PACKAGE", tmp_path)
    monkeypatch.setattr(keys, "toolchain", keys.toolchain.__wrapped__)
    assert keys.symbol_of(serve, host_processor()) == seen[0], "it depends on where the package is"
    for name in "backends/cpu/target.py", "backends/cpu/conv/winograd/kernel.py", "ir/dtypes.py":
        (tmp_path / name).write_text((tmp_path / name).read_text().swapcase())
        seen.append(keys.symbol_of(serve, host_processor()))
    assert len(set(seen)) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:20] + b"?" + data[21:],
        lambda data: data[:-300] + bytes([data[-300] ^ 1]) + data[-299:],
    ],
    ids=["empty", "cut short", "in the index", "in the code"],
)
def test_a_damaged_archive_counts_as_empty(built, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(prebuilt, "FOLDER", shutil.copytree(built, tmp_path / "copy"))
    assert prebuilt.read_archive(LEVELS["portable"])
    path = prebuilt.FOLDER / "portable.bin"
    path.write_bytes(damage(path.read_bytes()))
    assert prebuilt.read_archive(LEVELS["portable"]) == {}


def test_only_archives_that_are_out_of_date_are_built_again(built, tmp_path, monkeypatch):
    folder = shutil.copytree(built, tmp_path / "copy")
    files = {path: path.stat().st_ino for path in folder.iterdir()}
    _build(monkeypatch, folder, [blockwise, run_steps, serve])
    assert {path: path.stat().st_ino for path in folder.iterdir()} == files
    _build(monkeypatch, folder, [])
    assert not any("serve" in symbol for symbol in prebuilt.read_archive(LEVELS["portable"]))


def test_only_dot_products_depend_on_features_beyond_the_level():
    plain, vnni = (
        baseline_processor(LEVELS["avx512"], "x86_64-unknown-linux-gnu", *extra)
        for extra in ((), ("avx512vnni", "avx512bf16"))
    )
    for key in serve, GemmMicrokernel(1):
        assert keys.symbol_of(key, plain) == keys.symbol_of(key, vnni)
    dot = DotMicrokernel(1, dot=BYTES)
    assert keys.symbol_of(dot, plain) != keys.symbol_of(dot, vnni)


def test_the_catalogue_has_every_kernel():
    sources = (path.read_text() for path in (keys.PACKAGE / "backends/cpu").rglob("*.py"))
    assert len(catalogue.kernels()) == sum(text.count("\n@kernel\n") for text in sources)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_catalogue_spells_microkernels_as_lowering_does(target, monkeypatch):
    used, address_of = set(), table.address_of
    monkeypatch.setattr(table, "address_of", lambda key, p: used.add(key) or address_of(key, p))
    Native(interp.load(digits.MODEL), target)({"image": np.load(digits.SAMPLE)})
    listed = {*catalogue.kernels(), *catalogue.microkernels(target.level)}
    assert used
    assert set(map(repr, used)) - set(map(repr, listed)) == set()


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_catalogue_has_the_microkernels_of_a_4_bit_decoder(target, monkeypatch):
    used, address_of = set(), table.address_of
    monkeypatch.setattr(table, "address_of", lambda key, p: used.add(key) or address_of(key, p))
    body = """table = Flatten(w); e = com.microsoft.GatherBlockQuantized<block_size=32>(table, i, s)
        y = com.microsoft.MatMulNBits<K=32, N=9, block_size=32, accuracy_level=4>(e, w, s)"""
    proto = text_model("int64[n] i", body, w=np.ones((9, 1, 16), np.uint8), s=normal(9, 1))
    Native(proto, target)({"i": i64([1, 2])})
    assert used <= {*catalogue.kernels(), *catalogue.microkernels(target.level)}


def test_int8_microkernels_depend_on_no_other_dot_product():
    level, triple = LEVELS["avx512"], "x86_64-unknown-linux-gnu"
    built = baseline_processor(level, triple, *level.byte_dot_product)
    newer = processor_with([*level.needs, *DOT_PRODUCTS[:2], "avx512bf16"], triple)
    for key in catalogue.microkernels(level):
        assert keys.symbol_of(key, built) == keys.symbol_of(key, newer)


def test_a_build_without_numba_warns_and_goes_on(tmp_path):
    source, ignored = tmp_path / "source", shutil.ignore_patterns("__pycache__", "prebuilt")
    for name in "interp", "converters", "cli":
        shutil.copytree(ROOT / name, source / name, ignore=ignored)
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    (tmp_path / "numba.py").write_text("raise ImportError('there is no numba')")
    command = [sys.executable, "setup.py", "build_py", "--build-lib", tmp_path / "built"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        command, cwd=source, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "there is no numba" in done.stderr
    assert "interp will do that on first use" in done.stderr
    assert (tmp_path / "built/interp/cli/main.py").exists()
    assert not (tmp_path / "built/interp/backends/cpu/prebuilt").exists()
