"""Bounds on what a model may ask for. Each lies well above real models, and can be raised."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interp.support.errors import Error, InputError, ModelError, ShapeError

ARRAY_BYTES = 128
"""The bytes that an array object takes besides its elements."""
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Limit:
    what: str
    variable: str
    """The environment variable that replaces the default."""
    default: int
    error: type[Error] = ModelError
    ceiling: int | None = None
    """The most that the variable can raise the limit to."""
    excess: str = ""
    """What it means to exceed the default, for the message."""

    @property
    def value(self) -> int:
        if not (text := os.environ.get(self.variable, "").strip()):
            return self.default
        if not text.replace("_", "").isdecimal():
            raise InputError(f"{self.variable} must be a whole number, but is {text!r}")
        return min(number := int(text.replace("_", "")), self.ceiling or number)

    def require(self, amount: int) -> None:
        if amount > (limit := self.value):
            shown = f"{amount:,}" if amount < 10**24 else "astronomical"
            most = f", up to {self.ceiling}" if self.ceiling else ""
            meaning = f": {self.excess}" if self.excess and limit == self.default else ""
            raise self.error(
                f"{self.what} would be {shown}, above the limit of {limit:,}{meaning}. "
                f"Set {self.variable} to raise it{most}."
            )


def _usable_memory() -> int:
    """Return the bytes of memory installed, or a container's share of them."""
    amounts = []
    with suppress(AttributeError, OSError, ValueError):
        amounts.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            amounts.append(int(Path(file).read_bytes()))
    return min(amounts, default=1 << 40)


NESTING = Limit(
    "the nesting of subgraphs and function calls",
    "INTERP_MAX_NESTING",
    32,
    ceiling=64,  # Each level takes up to a dozen of Python's 1,000 frames.
)
NODES = Limit("the number of nodes, with functions inlined,", "INTERP_MAX_NODES", 1_000_000)
RANK = Limit("the rank of a tensor", "INTERP_MAX_RANK", 32, ShapeError, ceiling=64)  # NumPy's.
SIZE_TERMS = Limit("the number of terms of a symbolic size", "INTERP_MAX_TERMS", 1024, ShapeError)
FOLDING = Limit("the bytes of folded constants", "INTERP_MAX_FOLDING", 1 << 30)
RUN_MEMORY = Limit(
    "the bytes that a run needs",
    "INTERP_MAX_MEMORY",
    _usable_memory(),
    InputError,
    excess="more memory than there is",
)
