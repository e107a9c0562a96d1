"""The memory of one run."""

from typing import Any, NamedTuple

from interp.backends.cpu.running.memory import ALIGNMENT, aligned_bytes, dense_array
from interp.ir.dtypes import Array


class Layout(NamedTuple):
    """Where in an arena some blocks lie."""

    offsets: Array
    sizes: Array
    total: int


class Arena:
    hold = staticmethod(dense_array)
    """An array from outside, as kernels can address it."""

    def __init__(self, size: int) -> None:
        self.memory = aligned_bytes(size)
        self.memory[:ALIGNMENT] = 0  # A table's stamp, which says that it is already in place.
        self.start, self.size = self.memory.ctypes.data, size


def rounded_up(size: Any, multiple: int = ALIGNMENT) -> Any:
    return (size + multiple - 1) & -multiple
