"""Machine code: made from LLVM IR, kept in the cache folder, and loaded into this process."""

import ctypes
import hashlib
import threading
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

import llvmlite
import llvmlite.binding as llvm

from interp.backends.cpu.target import Target
from interp.support.code_cache import cached_code
from interp.support.forking import hold_across_forks
from interp.support.memory import require_headroom
from interp.support.progress import report_compiling


class Compilable(Protocol):
    """Its `repr` holds all that its code depends on, besides the source in `folder` and here."""

    folder: ClassVar[str]

    @property
    def name(self) -> str: ...

    def llvm_ir(self, target: Target, symbol: str) -> str: ...


_COMPILER_BYTES, _LINKER_BYTES = 48 << 20, 8 << 20
"""LLVM aborts if an allocation fails. It needs less than this for any one kernel."""

_addresses: dict[tuple[Compilable, Target], int] = {}
_compiling = threading.RLock()
hold_across_forks(_compiling)
hold_across_forks(llvm.ffi.lib._lock)  # The collector takes it, in any thread.


def address_of(function: Compilable, target: Target) -> int:
    """Where the function's code is. It stays there for as long as the process lives."""
    with _compiling:
        if (function, target) not in _addresses:
            key = repr((function, target, _source_digest(function.folder), llvmlite.__version__))
            symbol = f"{function.name}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
            code = cached_code(f"{symbol}.o", partial(_compile, function, target, symbol))
            _addresses[function, target] = _load(code, symbol)
        return _addresses[function, target]


def _compile(function: Compilable, target: Target, symbol: str) -> bytes:
    report_compiling(function.name)
    require_headroom(_COMPILER_BYTES, "compile a kernel")
    return object_code(function, target, symbol)


def object_code(function: Compilable, target: Target, symbol: str) -> bytes:
    machine = _machine(target)
    module = llvm.parse_assembly(function.llvm_ir(target, symbol))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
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
def _machine(target: Target) -> Any:
    return _new_machine(target.triple, target.cpu, target.features)


def _new_machine(triple: str, cpu: str = "", features: str = "") -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


@cache
def _engine() -> Any:
    """It is never freed, as workers may still be in native code while Python shuts down."""
    machine = _new_machine(llvm.get_process_triple())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _load(code: bytes, symbol: str) -> int:
    require_headroom(_LINKER_BYTES, "load a kernel")
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)


@cache
def _source_digest(folder: str) -> str:
    package = Path(__file__).parent.parent
    paths = [*package.glob("codegen/*.py"), *package.glob(f"{folder}/*.py"), package / "target.py"]
    sources = b"".join(path.read_bytes() for path in sorted(paths))
    return hashlib.sha256(sources).hexdigest()
