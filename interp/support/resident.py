"""Giving back resident memory that planning or compiling needed, where the system lets one."""

import mmap
from contextlib import suppress
from ctypes import CDLL, c_size_t, c_void_p
from functools import cache
from pathlib import Path


def release_free_memory() -> None:
    """Return freed memory to the system. glibc keeps it while a block above it is in use."""
    with suppress(AttributeError, OSError, TypeError):
        CDLL(None).malloc_trim(0)


def release_code(library: str) -> None:
    """Stop counting a shared library's code as this process's memory, until it runs again."""
    for start, end in _code_ranges(library):
        CDLL(None).madvise(c_void_p(start), c_size_t(end - start), mmap.MADV_DONTNEED)


@cache
def _code_ranges(library: str) -> list[list[int]]:
    """Return where a library's code lies, if the system tells. No loader writes to those pages."""
    with suppress(OSError):
        rows = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
        own = (row for row in rows if row[1] == b"r-xp" and library.encode() in row[-1])
        return [[int(address, 16) for address in row[0].split(b"-")] for row in own]
    return []
