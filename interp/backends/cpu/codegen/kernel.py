"""How a kernel is written.

A kernel is a function `(arguments, task, scratch) -> status` in the subset of Python that numba
compiles. `arguments` is a NamedTuple of the field types below, or of other such tuples. `scratch`
is the address of memory that belongs to the thread. Any status but 0 ends the run.

The functions without a body are given one by `jit`, which is imported only on a cache miss.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

from interp.backends.cpu.target import Target
from interp.support.memory import require_headroom

Size: TypeAlias = Annotated[Any, "int64"]
"""An integer. A rule gives a dim, or a `Derived`."""
Real: TypeAlias = Annotated[Any, "float64"]
Address: TypeAlias = Annotated[Any, "int64"]
"""Of data or of a routine, as an integer. A rule gives a view, or what `address_of` returns."""
Words: TypeAlias = Annotated[Any, "int64*"]
"""An array of sizes or addresses. A rule gives a list of them, or a view of int64."""
Floats: TypeAlias = Annotated[Any, "float32*"]
"""An array of float32. A rule gives a view."""

STACK_WORDS = 64
_NUMBA_BYTES, _BLAS_THREAD_BYTES, _MOST_BLAS_THREADS = 112 << 20, 42 << 20, 64

_Function = TypeVar("_Function", bound=Callable[..., Any])
helpers: list[Callable[..., Any]] = []


@dataclass(frozen=True)
class Kernel:
    folder: ClassVar[str] = "kernels"
    function: Callable[[Any, int, int], int]

    @property
    def name(self) -> str:
        return self.function.__name__

    def llvm_ir(self, target: Target, symbol: str) -> str:
        if f"{__package__}.jit" not in sys.modules:
            require_headroom(_bytes_to_start_numba(), "start the compiler")
        from interp.backends.cpu.codegen.jit import kernel_ir

        return kernel_ir(self.function, symbol)

    def __repr__(self) -> str:
        return f"{self.function.__module__}.{self.name}"


def _bytes_to_start_numba() -> int:
    """numba loads SciPy's OpenBLAS if it can, which hangs unless each thread gets a buffer."""
    if "scipy.linalg" in sys.modules or not find_spec("scipy"):
        return _NUMBA_BYTES
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = min((int(asked) if asked.isdecimal() else 0) or cores, cores, _MOST_BLAS_THREADS)
    return _NUMBA_BYTES + _BLAS_THREAD_BYTES * (1 + threads)


def kernel(function: Callable[[Any, int, int], int]) -> Kernel:
    return Kernel(function)


def helper(function: _Function) -> _Function:
    """Let kernels call this function."""
    helpers.append(function)
    return function


def call(routine: int, *arguments: Any) -> Any:
    """Call native code that takes integers or arrays, and returns an integer."""


def elements(address: int, kind: type) -> Any:
    """The array at `address`, of a NumPy scalar type. It has no length and checks no bounds."""


def address(array: Any) -> Any:
    """The opposite of `elements`."""


def stack() -> Any:
    """An array of `STACK_WORDS` words, which lives until the calling function returns."""


def copy_bytes(to: int, source: int, count: int) -> None:
    """The ranges must not overlap."""


def atomic_load(words: Any, index: int) -> Any:
    """Sees all that the thread which stored this value wrote before."""


def atomic_store(words: Any, index: int, value: int) -> None:
    """Publishes all that this thread wrote before."""


def atomic_add(words: Any, index: int, value: int) -> None:
    """Publishes all that this thread wrote before."""


def compare_and_swap(words: Any, index: int, expected: int, value: int) -> Any:
    """Whether the word was `expected`, and has been replaced."""


def pause() -> None:
    """Tell the processor that this thread is spinning."""
