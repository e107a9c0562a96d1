"""LLVM: describing this processor, compiling keys to object code, and loading that."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.target import LEVELS, Processor
from interp.program.calls import function_named
from interp.support.errors import DeviceError
from interp.support.forking import hold_across_forks
from interp.support.memory import require_headroom
from interp.support.progress import report_compiling

VERSION = llvmlite.__version__
_COMPILER_BYTES, _LINKER_BYTES = 48 << 20, 8 << 20
"""The headroom for any one kernel. LLVM aborts if an allocation fails."""
_NUMBA_BYTES, _BLAS_THREAD_BYTES, _MAX_BLAS_THREADS = 112 << 20, 42 << 20, 64

hold_across_forks(llvm.ffi.lib._lock)  # The collector takes it, in any thread.


def host_processor() -> Processor:
    """Return this processor, or the lower level that `INTERP_CPU` names."""
    return _host_processor(os.environ.get("INTERP_CPU", "").strip().lower())


@cache
def _host_processor(forced: str) -> Processor:
    triple, features = llvm.get_process_triple(), _host_features()
    usable = [level for level in LEVELS.values() if all(map(features.get, level.needs))]
    if forced in ("", usable[0].name):
        return Processor(usable[0], triple, llvm.get_host_cpu_name(), feature_list(features))
    if LEVELS.get(forced) not in usable:
        names = ", ".join(level.name for level in usable)
        raise DeviceError(f"INTERP_CPU is {forced!r}, but this processor runs only {names}")
    return Processor(LEVELS[forced], triple, LEVELS[forced].baseline)


def feature_list(features: dict[str, bool]) -> str:
    # On Intel's processors LLVM would split `vpdpwssd` in two, for a latency that GEMM hides.
    if features.get("avx512vnni") or features.get("avxvnni"):
        features = features | {"fast-dpwssd": True}
    return ",".join(f"{'+' if present else '-'}{name}" for name, present in features.items())


def _host_features() -> dict[str, bool]:
    # LLVM cannot list them on every system, but each 64-bit Arm has NEON.
    features = {"neon": True} if llvm.get_process_triple().startswith(("aarch64", "arm64")) else {}
    with suppress(RuntimeError):
        features |= sorted(llvm.get_host_cpu_features().items())
    return features


def _llvm_ir(key: Kernel | Microkernel, processor: Processor, symbol: str) -> str:
    if isinstance(key, Microkernel):
        return key.llvm_ir(processor, symbol)
    if f"{__package__}.jit" not in sys.modules:
        require_headroom(_bytes_to_start_numba(), "start the compiler")
    from interp.backends.cpu.codegen.jit import kernel_ir

    return kernel_ir(function_named(key.function), symbol)


def _bytes_to_start_numba() -> int:
    """Return numba's headroom. It loads SciPy's OpenBLAS, which hangs without its buffers."""
    if "scipy.linalg" in sys.modules or not find_spec("scipy"):
        return _NUMBA_BYTES
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = min((int(asked) if asked.isdecimal() else 0) or cores, cores, _MAX_BLAS_THREADS)
    return _NUMBA_BYTES + _BLAS_THREAD_BYTES * (1 + threads)


def object_code(key: Kernel | Microkernel, processor: Processor, symbol: str) -> bytes:
    report_compiling(key.name)
    require_headroom(_COMPILER_BYTES, "compile a kernel")
    machine = _machine(processor)
    module = llvm.parse_assembly(_llvm_ir(key, processor, symbol))
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != symbol:
            item.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


@cache
def _machine(processor: Processor) -> Any:
    return _new_machine(processor.triple, processor.cpu, processor.features)


def _new_machine(triple: str, cpu: str = "", features: str = "") -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


@cache
def _engine() -> Any:
    """Return the JIT engine. It is never freed, as workers may be in its code at shutdown."""
    machine = _new_machine(llvm.get_process_triple())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def load(code: bytes, symbol: str) -> int:
    require_headroom(_LINKER_BYTES, "load a kernel")
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)
