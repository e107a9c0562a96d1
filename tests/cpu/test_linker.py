"""Loading machine code without LLVM, and asking the processor what it has."""

import ctypes
import math
from pathlib import Path

import numpy as np
import pytest

from interp.backends.cpu.codegen import compiler, elf, host, loader
from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.numbers import Num, call_intrinsic
from interp.backends.cpu.target import DOT_PRODUCTS, LEVELS
from interp.ir.dtypes import FLOAT32, INT64
from interp.support.errors import DeviceError

pytestmark = pytest.mark.skipif(not elf.IS_NATIVE, reason="LLVM does both")


class Scaled(Microkernel):
    """A call into the C library, and a constant that lies beside the code."""

    function: str
    factor: float

    def emit(self, code, address):
        x = code.load(address, FLOAT32).value
        y = Num(code.builder, call_intrinsic(code.builder, self.function, x.type, x), FLOAT32)
        code.store(y * self.factor, address)


class Counter(Microkernel):
    def emit(self, code, address):
        count = ir.GlobalVariable(code.builder.module, ir.IntType(64), "count")
        count.initializer, count.linkage = ir.IntType(64)(40), "internal"
        value = Num(code.builder, code.builder.load(count), INT64) + 1
        code.builder.store(value.value, count)
        code.store(value, address)


def _objects(**keys):
    return {name: compiler.object_code(k, host.host_processor(), name) for name, k in keys.items()}


def _called(address, array):
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(array.ctypes.data)
    return array.item()


@pytest.mark.parametrize("load", [elf.load, compiler.load], ids=["interp's", "LLVM's"])
def test_a_linker_finds_constants_and_the_c_library(load):
    addresses = load(_objects(cube_root=Scaled("cbrtf", 1.5), tangent=Scaled("tanf", -3.25)))
    results = [_called(addresses[name], np.array(8, FLOAT32)) for name in ("cube_root", "tangent")]
    assert results == pytest.approx([3, -3.25 * math.tan(8)], rel=1e-6)


def test_loaded_code_is_aligned_and_cannot_be_written():
    addresses = elf.load(_objects(first=Scaled("cbrtf", 2), second=Scaled("cbrtf", 3)))
    rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    rights = {range(*(int(end, 16) for end in row[0].split("-"))): row[1] for row in rows}
    for address in addresses.values():
        assert address % 64 == 0
        assert [each for span, each in rights.items() if address in span] == ["r-xp"]


def test_a_function_that_is_nowhere_is_refused():
    with pytest.raises(DeviceError, match="calls nowhere, which the C library lacks"):
        elf.load(_objects(entry=Scaled("nowhere", 2)))


def test_llvm_links_what_needs_more(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    address = loader.address_of(Counter(), host.host_processor())
    assert [_called(address, np.array(0, INT64)) for _ in range(2)] == [41, 42]


def test_other_systems_leave_both_jobs_to_llvm(tmp_path, monkeypatch):
    expected = host.host_processor()
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(elf, "IS_NATIVE", False)
    monkeypatch.setattr(elf, "TRIPLE", "another")
    monkeypatch.setattr(compiler, "_idle_machines", {})
    processor = host._host_processor.__wrapped__(expected.level.name)
    assert all(map(processor.has, filter(expected.has, (*expected.level.needs, *DOT_PRODUCTS))))
    assert _called(loader.address_of(Scaled("fabsf", 7), processor), np.array(-3, FLOAT32)) == 21


def test_cpuid_agrees_with_llvm():
    asked = {name for *_, bits in host._CPUID_BITS for name in bits}
    assert asked >= {*LEVELS["avx512"].needs, *DOT_PRODUCTS} - {"fast-dpwssd", "dotprod"}
    assert host.cpuid_features() == host.llvm_features() & asked


def _features_of(monkeypatch, last_leaf, state):
    """The features of a processor whose CPUID sets every bit, even in leaves that it lacks."""

    @ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_uint32))
    def cpuid(leaf, subleaf, words):
        for index, word in enumerate([last_leaf if leaf == 0 else ~0, ~0, ~0, ~0, state]):
            words[index] = word

    monkeypatch.setattr(host, "address_of", lambda *_: ctypes.cast(cpuid, ctypes.c_void_p).value)
    return host.cpuid_features()


@pytest.mark.parametrize(
    ("last_leaf", "state", "level"),
    [(7, 0xE7, "avx512"), (7, 0x07, "avx2"), (7, 0, "portable"), (6, 0xE7, "portable")],
)
def test_a_level_needs_its_leaves_and_the_systems_support(monkeypatch, last_leaf, state, level):
    processor = host.processor_with(_features_of(monkeypatch, last_leaf, state), elf.TRIPLE)
    assert processor.level.name == level
    assert processor.has("avx512vnni") == (level == "avx512")
    assert processor.has("avx") == bool(state)


@pytest.mark.parametrize("lacking", LEVELS["avx2"].needs)
def test_a_processor_that_lacks_any_of_a_levels_features_gets_none_of_its_code(lacking):
    processor = host.processor_with(set(LEVELS["avx512"].needs) - {lacking}, elf.TRIPLE)
    assert (processor.level.name, processor.cpu) == ("portable", "generic")
    assert not processor.has(lacking)
