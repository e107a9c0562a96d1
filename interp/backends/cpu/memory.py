"""Raw memory for arenas, packed weights and large results."""

import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from interp.ir.dtypes import UINT8, Array, DType

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
RECYCLED_BYTES = 32 << 20
"""malloc itself recycles the results of a run that makes less."""
_MAX_SPARE = 64


def aligned_bytes(count: int) -> Array:
    """Uninitialised. Large blocks ask for huge pages, which are faster to touch and to read."""
    if count < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return _aligned(np.empty(count + 2 * ALIGNMENT, UINT8), 2 * ALIGNMENT, count)
    block, start = _huge_pages(count)
    return np.frombuffer(block, UINT8, count, start)


def _huge_pages(count: int) -> tuple[mmap.mmap, int]:
    """A mapping, and where in it `count` bytes of huge pages start."""
    try:
        block = mmap.mmap(-1, count + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {count} bytes") from error
    start = -np.frombuffer(block, UINT8).ctypes.data % _HUGE_PAGE
    with suppress(OSError):
        block.madvise(mmap.MADV_HUGEPAGE, start, count & -mmap.PAGESIZE)
    return block, start


class Recycler:
    """Makes large results from the memory of those that the caller has dropped.

    malloc gives such blocks back to the system, which then takes as long to clear new ones as a
    kernel takes to fill them.
    """

    def __init__(self) -> None:
        self._spare: deque[tuple[mmap.mmap, int]] = deque()

    def arrays(self, layouts: Sequence[tuple[tuple[int, ...], DType]]) -> list[Array]:
        """Uninitialised. Spare memory that these do not need is freed."""
        spare = []
        with suppress(IndexError):
            while True:
                spare.append(self._spare.pop())
        return [self._array(shape, dtype, spare) for shape, dtype in layouts]

    def _array(
        self, shape: tuple[int, ...], dtype: DType, spare: list[tuple[mmap.mmap, int]]
    ) -> Array:
        count = math.prod(shape) * dtype.itemsize
        if count < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
            return np.empty(shape, dtype)
        fitting = (
            i for i, (old, _) in enumerate(spare) if count <= len(old) - _HUGE_PAGE <= 2 * count
        )
        index = next(fitting, None)
        block = _huge_pages(count) if index is None else spare.pop(index)
        array: Array = np.ndarray(shape, dtype, *block)
        weakref.finalize(array, _hand_back, weakref.ref(self), block).atexit = False
        return array


def _hand_back(owner: weakref.ref[Recycler], block: tuple[mmap.mmap, int]) -> None:
    if (recycler := owner()) and len(recycler._spare) < _MAX_SPARE:
        recycler._spare.append(block)


def dense_array(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _aligned(raw: Array, alignment: int, count: int) -> Array:
    start = -raw.ctypes.data % alignment
    return raw[start : start + count]
