"""Raw memory for arenas and packed weights."""

import mmap
from contextlib import suppress

import numpy as np

from interp.ir.dtypes import UINT8, Array

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def aligned_bytes(count: int) -> Array:
    """Uninitialised. Large blocks ask for huge pages, which are faster to touch and to read."""
    if count < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return _aligned(np.empty(count + 2 * ALIGNMENT, UINT8), 2 * ALIGNMENT, count)
    try:
        block = mmap.mmap(-1, count + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {count} bytes") from error
    raw = np.frombuffer(block, UINT8)
    with suppress(OSError):
        block.madvise(mmap.MADV_HUGEPAGE, -raw.ctypes.data % _HUGE_PAGE, count & -mmap.PAGESIZE)
    return _aligned(raw, _HUGE_PAGE, count)


def dense_array(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _aligned(raw: Array, alignment: int, count: int) -> Array:
    start = -raw.ctypes.data % alignment
    return raw[start : start + count]
