"""Which processor this is."""

import ctypes
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache

from interp.backends.cpu.codegen import elf
from interp.backends.cpu.codegen import llvm_ir as ir
from interp.backends.cpu.codegen.emit import Code, Microkernel
from interp.backends.cpu.codegen.loader import address_of
from interp.backends.cpu.codegen.numbers import Num, ir_type
from interp.backends.cpu.target import (
    DOT_PRODUCTS,
    LEVELS,
    Level,
    Processor,
    baseline_processor,
)
from interp.ir.dtypes import INT32
from interp.support.errors import DeviceError

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000
_OSXSAVE = 27
_YMM_STATE, _ZMM_STATE = 0x06, 0xE6
"""The bits of XCR0 which say that the operating system saves these registers."""
_CPUID_BITS = (  # A leaf, a subleaf, a register, the state that features need, and their bits.
    (1, 0, _EDX, 0, {"sse2": 26}),
    (1, 0, _ECX, 0, {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20}),
    (1, 0, _ECX, 0, {"cx16": 13, "movbe": 22, "popcnt": 23}),
    (1, 0, _ECX, _YMM_STATE, {"fma": 12, "xsave": 26, "avx": 28, "f16c": 29}),
    (7, 0, _EBX, 0, {"bmi": 3, "bmi2": 8}),
    (7, 0, _EBX, _YMM_STATE, {"avx2": 5}),
    (7, 0, _EBX, _ZMM_STATE, {"avx512f": 16, "avx512dq": 17, "avx512cd": 28}),
    (7, 0, _EBX, _ZMM_STATE, {"avx512bw": 30, "avx512vl": 31}),
    (7, 0, _ECX, _ZMM_STATE, {"avx512vnni": 11}),
    (7, 1, _EAX, _YMM_STATE, {"avxvnni": 4}),
    (7, 1, _EAX, _ZMM_STATE, {"avx512bf16": 5}),
    (_EXTENDED + 1, 0, _ECX, 0, {"sahf": 0, "lzcnt": 5, "sse4a": 6}),
)


def host_processor() -> Processor:
    """Return this processor, or the lower level that `INTERP_CPU` names."""
    return _host_processor(os.environ.get("INTERP_CPU", "").strip().lower())


@cache
def _host_processor(forced: str) -> Processor:
    features = cpuid_features() if elf.IS_NATIVE else llvm_features()
    processor = processor_with(features, host_triple(), forced)
    if len(levels_of(processor.triple)) > 1:
        return processor
    from interp.backends.cpu.codegen.compiler import llvm

    # An architecture with no level of its own has only LLVM's knowledge of each model.
    return replace(processor, cpu=llvm.get_host_cpu_name())


def processor_with(features: Collection[str], triple: str, forced: str = "") -> Processor:
    usable = [level for level in LEVELS.values() if all(f in features for f in level.needs)]
    if forced in ("", usable[0].name):
        # The last level promises nothing, so such a processor is told by all that it has.
        extra = [f for f in sorted(features) if f in DOT_PRODUCTS or not usable[0].needs]
        is_amd = "sse4a" in features
        return replace(baseline_processor(usable[0], triple, *extra), streams_past_l3=is_amd)
    if LEVELS.get(forced) not in usable:
        names = ", ".join(level.name for level in usable)
        raise DeviceError(f"INTERP_CPU is {forced!r}, but this processor runs only {names}")
    return baseline_processor(LEVELS[forced], triple)


def host_triple() -> str:
    if elf.IS_NATIVE:
        return elf.TRIPLE
    from interp.backends.cpu.codegen.compiler import llvm

    return llvm.get_process_triple()


def levels_of(triple: str) -> list[Level]:
    """Return the levels that the processors of an architecture may have."""
    own = {"x86_64": ["avx512", "avx2"], "aarch64": ["neon"], "arm64": ["neon"]}
    return [LEVELS[name] for name in (*own.get(triple.partition("-")[0], ()), "portable")]


def llvm_features() -> set[str]:
    from interp.backends.cpu.codegen.compiler import llvm

    # LLVM cannot list them on every system, but each 64-bit Arm has NEON.
    features = {"neon"} if LEVELS["neon"] in levels_of(host_triple()) else set()
    with suppress(RuntimeError):
        features |= {name for name, is_there in llvm.get_host_cpu_features().items() if is_there}
    return features


def cpuid_features() -> set[str]:
    """Ask an x86 processor itself, which saves loading LLVM."""
    address = address_of(Cpuid(), baseline_processor(LEVELS["portable"], elf.TRIPLE))
    native = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(address)

    @cache
    def cpuid(leaf: int, subleaf: int) -> list[int]:
        # Leaves 0 and `_EXTENDED` give the last leaf of their range, and subleaf 0 the last one.
        if leaf > leaf & _EXTENDED and leaf > cpuid(leaf & _EXTENDED, 0)[_EAX]:
            return [0] * 5
        if subleaf and subleaf > cpuid(leaf, 0)[_EAX]:
            return [0] * 5
        native(leaf, subleaf, words := (ctypes.c_uint32 * 5)())
        return list(words)

    saved = cpuid(1, 0)[-1]
    return {
        name
        for leaf, subleaf, register, state, bits in _CPUID_BITS
        for name, bit in bits.items()
        if saved & state == state and cpuid(leaf, subleaf)[register] >> bit & 1
    }


class Cpuid(Microkernel):
    """Store the four registers that CPUID gives. For leaf 1, XCR0 follows if it can be read."""

    def emit(self, code: Code, leaf: Num, subleaf: Num, words: Num) -> None:
        def run(instruction: str, results: list[str], **inputs: Num) -> list[Num]:
            word, values = ir_type(INT32), [x.astype(INT32).value for x in inputs.values()]
            outputs = ir.LiteralStructType([word] * len(results))
            shape = ir.FunctionType(outputs, [word] * len(values))
            places = ",".join([*(f"={{{r}}}" for r in results), *(f"{{{r}}}" for r in inputs)])
            found = code.builder.asm(shape, instruction, places, values, side_effect=True)
            parts = (code.builder.extract_value(found, i) for i in range(len(results)))
            return [Num(code.builder, part, INT32) for part in parts]

        registers = run("cpuid", ["ax", "bx", "cx", "dx"], ax=leaf, cx=subleaf)
        for index, register in enumerate(registers):
            code.store(register, words, 4 * index)
        with code.when(leaf.equals(1) & (registers[_ECX] >> _OSXSAVE & 1).equals(1)):
            code.store(run("xgetbv", ["ax", "dx"], cx=code.number(0))[0], words, 16)
