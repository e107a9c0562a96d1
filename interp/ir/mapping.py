"""Files as memory."""

import mmap
import os
from ctypes import CDLL, c_int, c_long, c_size_t, c_void_p, get_errno
from typing import IO

import numpy as np

_MAP_FIXED = 0x10


def mapped(file: IO[bytes]) -> memoryview:
    """The contents of a file, read-only. They outlive it.

    Python's own mapping of a file keeps a descriptor open, and a model may have more files than a
    process has descriptors. So the file is mapped over an anonymous mapping, which owns the pages.
    """
    if not (size := os.fstat(file.fileno()).st_size):
        return memoryview(b"")
    if os.name != "posix":
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    map_over = CDLL(None, use_errno=True).mmap
    map_over.restype = c_void_p
    map_over.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    start = np.frombuffer(pages, np.uint8).ctypes.data
    flags = mmap.MAP_SHARED | _MAP_FIXED
    if map_over(start, size, mmap.PROT_READ, flags, file.fileno(), 0) != start:
        raise OSError(get_errno(), os.strerror(get_errno()))
    return memoryview(pages)
