"""Raw memory for arenas, packed weights and large results."""

import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from interp.ir.dtypes import UINT8, Array, DType

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
RECYCLED_BYTES = 32 << 20
"""The bytes of a run's outputs from which malloc no longer recycles them by itself."""
_MIN_RECYCLED = 64 << 10
_MIN_FREE = 64
_STAGGER, _STAGGERED = 17 * ALIGNMENT, 32
"""The offsets at which outputs start. Written side by side, they would crowd one cache set."""


class _Block(NamedTuple):
    memory: mmap.mmap | bytearray
    """The raw memory. Were it an array, views of a result would refer to it and not the result."""
    start: int
    size: int


def aligned_bytes(count: int) -> Array:
    """Allocate uninitialised bytes. Large blocks ask for huge pages, which are faster to touch."""
    if _suits_huge_pages(count):
        block = _huge_pages(count)
        return np.frombuffer(block.memory, UINT8, count, block.start)
    raw = np.empty(count + 2 * ALIGNMENT, UINT8)
    return raw[_first_aligned(raw, 2 * ALIGNMENT) :][:count]


def _suits_huge_pages(count: int) -> bool:
    return count >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")


def _first_aligned(memory: Array | mmap.mmap | bytearray, alignment: int) -> int:
    return -np.frombuffer(memory, UINT8).ctypes.data % alignment


def _new_block(count: int) -> _Block:
    if _suits_huge_pages(count):
        return _huge_pages(count)
    memory = bytearray(count + ALIGNMENT)
    return _Block(memory, _first_aligned(memory, ALIGNMENT), count)


def _huge_pages(count: int) -> _Block:
    try:
        block = mmap.mmap(-1, count + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {count} bytes") from error
    start = _first_aligned(block, _HUGE_PAGE)
    with suppress(OSError):
        block.madvise(mmap.MADV_HUGEPAGE, start, count & -mmap.PAGESIZE)
    return _Block(block, start, count)


class Recycler:
    """An allocator that makes large results from the memory of dropped ones.

    malloc returns such blocks to the system, and clearing new ones takes as long as filling them.
    """

    def __init__(self) -> None:
        self._free: deque[_Block] = deque()
        self._max_free = _MIN_FREE

    def free_bytes(self) -> int:
        return sum(block.size for block in self._free.copy()) if self._free else 0

    def clear(self) -> None:
        self._free.clear()

    def arrays(self, layouts: Sequence[tuple[tuple[int, ...], DType]]) -> list[Array]:
        """Allocate uninitialised arrays, and release the free blocks that they do not need."""
        free, self._max_free = [], max(len(layouts), _MIN_FREE)
        with suppress(IndexError):
            while True:
                free.append(self._free.pop())
        return [
            self._array(shape, dtype, index % _STAGGERED * _STAGGER, free)
            for index, (shape, dtype) in enumerate(layouts)
        ]

    def _array(self, shape: tuple[int, ...], dtype: DType, skip: int, free: list[_Block]) -> Array:
        count = math.prod(shape) * dtype.itemsize
        if count < _MIN_RECYCLED:
            return np.empty(shape, dtype)
        size = count + _STAGGERED * _STAGGER  # So results of one shape can exchange their blocks.
        index = next((i for i, old in enumerate(free) if size <= old.size <= 2 * size), None)
        block = _new_block(size) if index is None else free.pop(index)
        array: Array = np.ndarray(shape, dtype, block.memory, block.start + skip)
        weakref.finalize(array, _hand_back, weakref.ref(self), block).atexit = False
        return array


def _hand_back(owner: weakref.ref[Recycler], block: _Block) -> None:
    if (recycler := owner()) and len(recycler._free) < recycler._max_free:
        recycler._free.append(block)
