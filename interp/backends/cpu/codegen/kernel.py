"""How a kernel is written.

A kernel is a function `(arguments, task, scratch) -> status` in the subset of Python that numba
compiles. `arguments` is a NamedTuple of the field types below, or of other such tuples. `scratch`
is the address of memory that belongs to the thread. Any status but 0 ends the run.

The functions without a body are given one by `jit`, which is imported only on a cache miss.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

from interp.program.calls import Call, named
from interp.support.records import Record

Size: TypeAlias = Annotated[Any, "int64"]
"""An integer. A rule gives a dim, or a `Derived`."""
Real: TypeAlias = Annotated[Any, "float64"]
Address: TypeAlias = Annotated[Any, "int64"]
"""The address of data or code. A rule gives a view, a `Microkernel`, or a `Choice` of them."""
Int64s: TypeAlias = Annotated[Any, "int64*"]
"""An array of sizes or addresses. A rule gives a list of them, or a view of int64."""
Floats: TypeAlias = Annotated[Any, "float32*"]
"""An array of float32. A rule gives a view."""

STACK_WORDS = 64

_Function = TypeVar("_Function", bound=Callable[..., Any])
helpers: list[Callable[..., Any]] = []


class Kernel(Record):
    """A kernel's key: the name of its function."""

    function: str

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]


def kernel(function: Callable[[Any, int, int], int]) -> Kernel:
    """Register a kernel, and return its key."""
    return Kernel(Call.of(named(function)).function)


def helper(function: _Function) -> _Function:
    """Let kernels call this function."""
    helpers.append(function)
    return function


def call(microkernel: int, *arguments: Any) -> Any:
    """Call native code that takes integers or arrays, and returns an integer."""


def elements(address: int, kind: type) -> Any:
    """Return the array at `address`, of a NumPy scalar type, with no length or bounds."""


def address(array: Any) -> Any:
    """Return the address of an array that `elements` or `stack` gave."""


def stack() -> Any:
    """Return an array of `STACK_WORDS` words, which lives until the calling function returns."""


def copy_bytes(to: int, source: int, count: int) -> None:
    """Copy between ranges that do not overlap."""


def atomic_load(words: Any, index: int) -> Any:
    """Load a word, with acquire ordering."""


def atomic_store(words: Any, index: int, value: int) -> None:
    """Store a word, with release ordering."""


def atomic_add(words: Any, index: int, value: int) -> None:
    """Add to a word, with acquire and release ordering."""


def compare_and_swap(words: Any, index: int, expected: int, value: int) -> Any:
    """Replace the word if it is `expected`, and return whether it was."""


def pause() -> None:
    """Tell the processor that this thread is spinning."""
