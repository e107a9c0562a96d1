"""A file's contents in memory, shared with every process that maps it."""

import ctypes
import mmap
import os
import signal
import sys
import weakref
from contextlib import suppress
from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_int, c_long, c_size_t, c_ulong, c_void_p
from functools import cache
from typing import Any

import numpy as np
from xxhash import xxh3_128

_HUGE_PAGE = 2 << 20
_HASHED_BYTES = 2 * _HUGE_PAGE
"""How much of a file `digest` has resident at a time."""
_MAP_FIXED, _SA_SIGINFO = 0x10, 4
_CAN_HANDLE_SIGBUS = sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64")
"""Whether this system lays out `siginfo_t` and `sigaction` as the structures below do."""

_protected: "weakref.WeakValueDictionary[int, FileMapping]" = weakref.WeakValueDictionary()


class FileMapping(mmap.mmap):
    """A file's read-only `contents`. It lives as long as any array that lies in it.

    Python's own mapping of a file keeps a descriptor open, and a model may have more files than
    a process has descriptors. So the file is mapped over anonymous pages, which own the addresses.
    """

    is_lost = False
    """Whether the file failed to supply a page, so that zeros have taken its place."""
    losses = 0
    """How many of the process's mappings have been lost."""

    def __new__(cls, descriptor: int, size: int) -> "FileMapping":
        if os.name != "posix":
            return super().__new__(cls, descriptor, 0, access=mmap.ACCESS_COPY)
        # Linux aligns a whole number of huge pages, and only then can it map a file with them.
        padding = -size % _HUGE_PAGE if size >= _HUGE_PAGE else 0
        return super().__new__(cls, -1, size + padding, mmap.MAP_PRIVATE, mmap.PROT_READ)

    def __init__(self, descriptor: int, size: int) -> None:
        self._size = size
        self.address: int = np.frombuffer(self, np.uint8).ctypes.data
        if os.name == "posix":
            self._map_over(mmap.MAP_SHARED, descriptor)

    @property
    def contents(self) -> memoryview:
        return memoryview(self)[: self._size].toreadonly()

    def prefer_huge_pages(self) -> None:
        """Ask for huge pages when the file is next read from the disk."""
        if self._size >= _HUGE_PAGE:
            self._advise("MADV_HUGEPAGE")

    def release(self) -> None:
        """Stop counting the pages as this process's memory, until they are read again."""
        self._advise("MADV_DONTNEED")

    def digest(self, seed: int) -> str:
        """Hash the contents, and leave none of them resident."""
        digest, contents = xxh3_128(seed=seed), self.contents
        for start in range(0, self._size, _HASHED_BYTES):
            digest.update(contents[start : start + _HASHED_BYTES])
            self._advise("MADV_DONTNEED", start, _HASHED_BYTES)
        return digest.hexdigest()

    def overwrite(self, contents: np.ndarray) -> None:
        """Put other bytes in the file's place, for this process alone."""
        assert contents.nbytes == self._size and contents.flags.c_contiguous
        if os.name == "posix":  # Shared pages, since `release` would clear private ones.
            self._map_over(mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, mmap.PROT_WRITE)
        ctypes.memmove(self.address, contents.ctypes.data, self._size)
        self.is_lost = False

    def survive_truncation(self) -> None:
        """Have a read past the file's end give zeros and set `is_lost`, in place of SIGBUS."""
        if _CAN_HANDLE_SIGBUS:
            _protected[self.address] = self
            _handle_bus_errors()

    def _advise(self, advice: str, *span: int) -> None:
        with suppress(AttributeError, OSError):  # Not every system takes each.
            self.madvise(getattr(mmap, advice), *span)

    def _map_over(self, flags: int, descriptor: int, access: int = 0) -> None:
        where = self.address, self._size, mmap.PROT_READ | access
        if _libc().mmap(*where, flags | _MAP_FIXED, descriptor, 0) != self.address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _replace_if_it_holds(self, address: int) -> bool:
        if holds := 0 <= address - self.address < len(self):
            self.is_lost = True
            FileMapping.losses += 1
            self._map_over(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        return holds


def mapping_of(array: np.ndarray) -> FileMapping | None:
    """Return the mapping that an array lies in, if any."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, FileMapping) else None


@cache
def _libc() -> CDLL:
    library = CDLL(None, use_errno=True)
    library.mmap.restype = c_void_p
    library.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
    return library


class _SignalInfo(ctypes.Structure):
    _fields_ = ("number", c_int), ("errno", c_int), ("code", c_int), ("address", c_size_t)


_Handler = CFUNCTYPE(None, c_int, POINTER(_SignalInfo), c_void_p)


class _SignalAction(ctypes.Structure):
    _fields_ = ("handler", _Handler), ("mask", c_ulong * 16), ("flags", c_int), ("rest", c_void_p)


@cache
def _handle_bus_errors() -> None:
    """Install a handler of SIGBUS, which passes on what does not concern a protected mapping.

    It may be Python code, since the signal arrives at a read of weights and never inside malloc or
    the interpreter. When it returns, that read is made again.
    """
    earlier = _SignalAction()

    def handle(number: int, info: Any, _: int) -> None:
        is_fault, address = info.contents.code > 0, info.contents.address
        mappings = filter(None, (reference() for reference in _protected.valuerefs()))
        if not (is_fault and any(each._replace_if_it_holds(address) for each in mappings)):
            _libc().sigaction(number, byref(earlier), None)
            if not is_fault:
                os.kill(os.getpid(), number)

    action = _SignalAction(_Handler(handle), flags=_SA_SIGINFO)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(action))  # It must last as long as the process.
    _libc().sigaction(signal.SIGBUS, byref(action), byref(earlier))
