"""Files as memory."""

import ctypes
import mmap
import os
from typing import IO

import numpy as np

_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)


def mapped(file: IO[bytes]) -> memoryview:
    """The contents of a file, read-only. They outlive it.

    Python's own mapping of a file keeps a descriptor open, and a model may have more files than a
    process has descriptors. So the file is mapped over an anonymous mapping, which owns the pages.
    """
    if not (size := os.fstat(file.fileno()).st_size):
        return memoryview(b"")
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    start = np.frombuffer(pages, np.uint8).ctypes.data
    flags = mmap.MAP_SHARED | _MAP_FIXED
    if _libc.mmap(start, size, mmap.PROT_READ, flags, file.fileno(), 0) != start:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memoryview(pages)
