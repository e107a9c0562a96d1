"""Read-only mappings of files, which hold no descriptor and can survive the file's truncation."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import signal
import sys
from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_int, c_long, c_size_t, c_ulong, c_void_p
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

_MAP_FIXED, _SA_SIGINFO = 0x10, 4
_KNOWS_SIGNALS = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
"""Whether the structures below are those of this system."""

_surviving: WeakValueDictionary[int, Mapping] = WeakValueDictionary()


class Mapping:
    """A file's contents as read-only `pages`.

    Python's own mapping of a file keeps a descriptor open, and a model may have more files than
    a process has descriptors. So the file is mapped over anonymous pages, which own the addresses.
    """

    def __init__(self, descriptor: int, size: int) -> None:
        self.is_lost = False
        """Whether the file failed to supply a page, so that zeros have taken its place."""
        if os.name != "posix":
            self.pages = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            return
        self.pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self._start = np.frombuffer(self.pages, np.uint8).ctypes.data
        self._map_over(mmap.MAP_SHARED, descriptor)

    def survive_truncation(self) -> None:
        """Have a read past the file's end give zeros and set `is_lost`, in place of SIGBUS."""
        if _KNOWS_SIGNALS:
            _surviving[self._start] = self
            _handle_bus_errors()

    def _map_over(self, flags: int, descriptor: int) -> None:
        where = self._start, len(self.pages), mmap.PROT_READ
        if _libc().mmap(*where, flags | _MAP_FIXED, descriptor, 0) != self._start:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _replace_if_it_holds(self, address: int) -> bool:
        if holds := 0 <= address - self._start < len(self.pages):
            self.is_lost = True
            self._map_over(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        return holds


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
    """Install a handler of SIGBUS, which passes on what does not concern a surviving mapping.

    It may be Python code, since the signal arrives at a read of weights and never inside malloc or
    the interpreter. When it returns, that read is made again.
    """
    earlier = _SignalAction()

    def handle(number: int, info: Any, _: int) -> None:
        is_fault, address = info.contents.code > 0, info.contents.address
        mappings = filter(None, (reference() for reference in _surviving.valuerefs()))
        if not (is_fault and any(each._replace_if_it_holds(address) for each in mappings)):
            _libc().sigaction(number, byref(earlier), None)
            if not is_fault:
                os.kill(os.getpid(), number)

    action = _SignalAction(_Handler(handle), flags=_SA_SIGINFO)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(action))  # It must last as long as the process.
    _libc().sigaction(signal.SIGBUS, byref(action), byref(earlier))
