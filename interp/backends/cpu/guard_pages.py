"""The debug mode `INTERP_GUARD=1`, which catches a kernel that leaves its buffers.

Each buffer has pages of its own, between two that cannot be touched, and ends where the second
begins. The rest of its first page holds a canary, which reads as NaN and is checked after the run.
"""

import ctypes
import mmap
from typing import Any

import numpy as np

from interp.backends.cpu.memory import Arena, CpuMemory
from interp.ir.dtypes import INT64, UINT8, Array
from interp.runtime.backend import Layout, Resident
from interp.support.errors import DeviceError

_PAGE = mmap.PAGESIZE
_CANARY = 0xFF
_NO_ACCESS = 0


class GuardedArena(Arena):
    def __init__(self, layout: Layout) -> None:
        self.memory = _pages(layout.total)
        self.start, self.size = self.memory.ctypes.data, layout.total
        _protect(self.memory[:_PAGE], _NO_ACCESS)
        self._canaries = []
        self._held: list[tuple[Array, Array]] = []
        for offset, size in zip(layout.offsets.tolist(), layout.sizes.tolist(), strict=True):
            first, end = offset & -_PAGE, offset + size
            self.memory[first:end] = _CANARY
            self._canaries.append(self.memory[first:offset])
            _protect(self.memory[end : end + _PAGE], _NO_ACCESS)

    def hold(self, array: Array) -> Array:
        canary, copy = _fenced(array)
        self._canaries.append(canary)
        self._held.append((array, copy))
        return copy

    def write_back(self) -> None:
        """Copy what kernels have written to the held arrays, as a state stays in its own."""
        for array, copy in reversed(self._held):
            if array.flags.writeable and array.tobytes() != copy.tobytes():
                array[...] = copy

    def is_intact(self) -> bool:
        return all((canary == _CANARY).all() for canary in self._canaries)


class GuardedMemory(CpuMemory):
    def lay_out(self, sizes: Array, slots: Array) -> Layout:
        spans = _whole_pages(sizes) + _PAGE
        return Layout(spans.cumsum(dtype=INT64) - sizes, sizes, sum(spans.tolist()) + _PAGE)

    def borrow_arena(self, layout: Layout, needed: int | None) -> Arena:
        return GuardedArena(layout)

    def return_arena(self, arena: Arena) -> None:
        assert isinstance(arena, GuardedArena)
        arena.write_back()
        if not arena.is_intact():
            raise DeviceError("a kernel wrote in front of its buffer, which is a bug in interp")

    def resident(self, array: Array) -> Resident:
        return super().resident(fenced(array))


def fenced(array: Array) -> Array:
    """Return a copy that the process cannot write to, or read past, without a crash."""
    return _fenced(np.broadcast_to(array, array.shape))[1]


def _fenced(array: Array) -> tuple[Array, Array]:
    """Return a canary, and a dense copy behind it. What is read-only becomes so for kernels."""
    end = _PAGE + _whole_pages(array.nbytes)
    start, memory = end - array.nbytes, _pages(end + _PAGE)
    memory[_PAGE:start] = _CANARY
    copy = memory[start:end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    _protect(memory[:_PAGE], _NO_ACCESS)
    _protect(memory[end:], _NO_ACCESS)
    if not array.flags.writeable:
        _protect(memory[_PAGE:end], mmap.PROT_READ)
        copy.flags.writeable = False
    return memory[_PAGE:start], copy


def _whole_pages(size: Any) -> Any:
    return (size + _PAGE - 1) & -_PAGE


def _pages(size: int) -> Array:
    try:
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), UINT8)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error


def _protect(pages: Array, protection: int) -> None:
    address, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    if size.value and ctypes.CDLL(None).mprotect(address, size, protection):
        raise MemoryError("the system allows no more guard pages")
