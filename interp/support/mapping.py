"""Memory-mapped weights files, and the detection of changes to them.

A mapped file is not a copy. If it is written to, its arrays change, and if it is cut short, reading
them raises SIGBUS. So a load copies its files while they are small, and watches those that it maps.
"""

import ctypes
import mmap
import os
import platform
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_int, c_long, c_size_t, c_ulong, c_void_p
from functools import cache
from io import BufferedReader
from typing import IO, Any

import numpy as np

from interp.support.context import scoped
from interp.support.errors import ModelError

COPIED_BYTES = 32 << 20
"""The total size up to which a load copies its files."""
_SAMPLES, _SAMPLE_BYTES = 16, 64
_CLOCK_TICK = 0.02
"""The seconds within which two writes may leave a file the same modification time."""
_MAP_FIXED, _SA_SIGINFO = 0x10, 4
_CAN_HANDLE_SIGBUS = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
"""Whether this system lays out `siginfo_t` and `sigaction` as the structures below do."""

_protected: "weakref.WeakValueDictionary[int, _FileMapping]" = weakref.WeakValueDictionary()


class _FileMapping:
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
        if _CAN_HANDLE_SIGBUS:
            _protected[self._start] = self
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


def map_file(file: IO[bytes]) -> memoryview:
    """Map a file that nobody else can write to. The mapping outlives the file object."""
    size = os.fstat(file.fileno()).st_size
    return memoryview(_FileMapping(file.fileno(), size).pages if size else b"")


class _WatchedFile:
    """A mapped file, whose changes show in its size, its modification time or a few samples.

    The samples catch writes that restore the time, as those of `cp -p` may.
    """

    def __init__(self, file: BufferedReader, status: os.stat_result) -> None:
        self.name, self._status = os.fsdecode(file.name), status
        self.mapping = _FileMapping(file.fileno(), status.st_size)
        self.mapping.survive_truncation()
        self._handle: int | str = self.name
        if (descriptor := _duplicate_descriptor(file)) is not None:
            self._handle = descriptor  # It follows the file when that is renamed or deleted.
            weakref.finalize(self, os.close, descriptor).atexit = False
        if 0 <= (age := time.time() - status.st_mtime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)
        width = min(_SAMPLE_BYTES, status.st_size)
        stride = (status.st_size - width) // (_SAMPLES - 1)
        self._samples = np.ndarray(_SAMPLES, f"V{width}", self.mapping.pages, 0, (stride,))
        self._sampled = self._samples.tobytes()
        self.has_changed = False
        """Whether a change was ever seen. A plan may hold what it read before that was undone."""

    def differs(self) -> bool:
        old = self._status
        try:
            new = os.stat(self._handle)  # noqa: PTH116 - it takes a descriptor too.
        except OSError:
            new = old
        is_written = new.st_mtime_ns != old.st_mtime_ns or new.st_size != old.st_size
        return (
            (is_written and os.path.samestat(new, old))
            or self._samples.tobytes() != self._sampled
            or self.mapping.is_lost
        )


def _duplicate_descriptor(file: BufferedReader) -> int | None:
    """Return a new descriptor for the file, unless a quarter of the process's are in use."""
    with suppress(AttributeError, OSError):  # Windows has no `sysconf`.
        if file.fileno() < os.sysconf("SC_OPEN_MAX") // 4:  # The lowest free one is handed out.
            return os.dup(file.fileno())
    return None


class MappedFiles(list[_WatchedFile]):
    """The files that a model's weights are mapped from."""

    copied_bytes = 0

    def require_unchanged(self) -> None:
        for file in self:
            if file.has_changed or file.differs():
                file.has_changed = True
                raise ModelError(
                    f"the weights file {file.name} was changed after the model was loaded. Load "
                    "the model again. To update a file that is in use, rename a new one over it."
                )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Check the files before and after the weights are read, however that ends."""
        self.require_unchanged()
        try:
            yield
        finally:
            self.require_unchanged()

    def __reduce__(self) -> tuple[Any, ...]:
        """Check that the weights pickled before this were the model's. Copies need no file."""
        self.require_unchanged()
        return MappedFiles, ()


_loading: ContextVar[MappedFiles | None] = ContextVar("loading", default=None)


@contextmanager
def collecting_mapped_files() -> Iterator[MappedFiles]:
    with scoped(_loading, MappedFiles()) as files, files.reading():
        yield files


def read_or_map(file: BufferedReader) -> memoryview:
    """Return the read-only contents of one of a model's files: a copy, or a watched mapping."""
    status, files = os.fstat(file.fileno()), _loading.get()
    if files is None or not status.st_size:
        return map_file(file)
    if files.copied_bytes + status.st_size <= COPIED_BYTES:
        files.copied_bytes += status.st_size
        pages = mmap.mmap(-1, status.st_size, access=mmap.ACCESS_COPY)
        return memoryview(pages)[: file.readinto(pages)].toreadonly()
    files.append(_WatchedFile(file, status))
    return memoryview(files[-1].mapping.pages)
