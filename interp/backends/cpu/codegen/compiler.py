"""LLVM: compiling keys to object files, and linking those where `elf` does not.

llvmlite lets one thread into LLVM at a time, because its callers share one context. Here each
compilation has its own context and target machine, so the two long calls go without that lock.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import llvmlite.binding
from llvmlite.binding import ffi

from interp.backends.cpu.codegen import elf
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.keys import Key
from interp.backends.cpu.target import Processor
from interp.program.calls import function_named
from interp.support.forking import call_between_forks, hold_across_forks
from interp.support.memory import require_headroom

llvm = llvmlite.binding
_COMPILER_BYTES, _LINKER_BYTES = 48 << 20, 8 << 20
"""The headroom for any one kernel. LLVM aborts if an allocation fails."""
_NUMBA_BYTES, _BLAS_THREAD_BYTES, _MAX_BLAS_THREADS = 112 << 20, 42 << 20, 64

_idle_machines: dict[Processor, list[Any]] = {}
_linked: set[str] = set()
_in_numba = threading.RLock()
hold_across_forks(_in_numba)
hold_across_forks(ffi.lib._lock)  # The collector takes it, in any thread.


def object_code(key: Key, processor: Processor, symbol: str) -> bytes:
    with _optimised(key, processor, symbol) as (module, machine), ffi.OutputString() as error:
        emit, is_object = ffi.lib.LLVMPY_TargetMachineEmitToMemory, 1
        if not (buffer := _unlocked(emit, machine, module, is_object, error)):
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def assembly(key: Key, processor: Processor, symbol: str) -> str:
    with _optimised(key, processor, symbol) as (module, machine):
        return machine.emit_assembly(module)


@contextmanager
def _optimised(key: Key, processor: Processor, symbol: str) -> Iterator[tuple[Any, Any]]:
    """Yield a key's module, and a target machine that no other thread is using."""
    require_headroom(_COMPILER_BYTES, "compile a kernel")
    text, idle = _llvm_ir(key, processor, symbol), _idle_machines.setdefault(processor, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = new_machine(processor.triple, processor.cpu, processor.features)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        module.verify()
        _run_passes(key, module, machine, symbol)
        yield module, machine
    idle.append(machine)


def _run_passes(key: Key, module: Any, machine: Any, symbol: str) -> None:
    is_kernel = not isinstance(key, Microkernel)
    level = key.opt_level if isinstance(key, Microkernel) else 3
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    # A microkernel's loops come unrolled, and made of vectors.
    options.loop_unrolling = options.loop_vectorization = is_kernel
    options.slp_vectorization = False
    if is_kernel:
        for item in (*module.functions, *module.global_variables):
            if not item.is_declaration and item.name != symbol:
                item.linkage = "internal"
    with llvm.create_pass_builder(machine, options) as builder:
        if level == 1:
            with builder.getFunctionPassManager() as passes:
                function = module.get_function(symbol)
                _unlocked(ffi.lib.LLVMPY_RunNewFunctionPassManager, passes, function, builder)
        else:
            with builder.getModulePassManager() as passes:
                _unlocked(ffi.lib.LLVMPY_RunNewModulePassManager, passes, module, builder)


def _unlocked(function: Any, *arguments: Any) -> Any:
    """Call a function of llvmlite's library without its lock."""
    return call_between_forks(function._cfn, *arguments)


def _llvm_ir(key: Key, processor: Processor, symbol: str) -> str:
    if isinstance(key, Microkernel):
        return key.llvm_ir(processor, symbol)
    with _in_numba:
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


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def new_machine(triple: str, cpu: str = "", features: str = "") -> Any:
    with ffi.lib._lock:  # No thread may compile while another registers the targets.
        _initialise()
    # `elf` lays code and constants side by side, so they can find each other by distance.
    model = {"reloc": "pic", "codemodel": "small"} if triple == elf.TRIPLE else {"jit": True}
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, **model)


@cache
def _engine() -> Any:
    """Return the JIT engine. It is never freed, as workers may be in its code at shutdown."""
    machine = new_machine(llvm.get_process_triple())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def load(objects: Mapping[str, bytes]) -> dict[str, int]:
    """Link object files, and return the address of the symbol that names each."""
    require_headroom(_LINKER_BYTES + 2 * sum(map(len, objects.values())), "load kernels")
    with ffi.lib._lock:
        engine = _engine()
        for symbol in objects.keys() - _linked:
            engine.add_object_file(llvm.ObjectFileRef.from_data(objects[symbol]))
            _linked.add(symbol)
        engine.finalize_object()
        return {symbol: engine.get_function_address(symbol) for symbol in objects}
