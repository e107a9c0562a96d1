"""Memory-mapped weights files, and the detection of changes to them.

A mapped file is not a copy. If it is written to, its arrays change, and if it is cut short, reading
them raises SIGBUS. So a load copies its files while they are small, and watches those that it maps.
"""

import mmap
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BufferedReader
from typing import IO, Any, Protocol

import numpy as np

from interp.support.context import scoped
from interp.support.errors import ModelError
from interp.support.file_mapping import FileMapping

COPIED_BYTES = 32 << 20
"""The total size up to which a load copies its files."""
_SAMPLES, _SAMPLE_BYTES = 16, 64
_CLOCK_TICK = 0.02
"""The seconds within which two writes may leave a file the same modification time."""


def map_file(file: IO[bytes]) -> memoryview:
    """Map a file that nobody else can write to. The mapping outlives the file object."""
    size = os.fstat(file.fileno()).st_size
    return FileMapping(file.fileno(), size).contents if size else memoryview(b"")


class WatchedFile:
    """A mapped file, whose changes show in its size, its modification time or a few samples.

    The samples catch writes that restore the time, as those of `cp -p` may.
    """

    def __init__(self, file: BufferedReader, status: os.stat_result) -> None:
        self.name, self._status = os.fsdecode(file.name), status
        self.mapping = FileMapping(file.fileno(), status.st_size)
        self.mapping.survive_truncation()
        self._handle: int | str = self.name
        if (descriptor := _duplicate_descriptor(file)) is not None:
            self._handle = descriptor  # It follows the file when that is renamed or deleted.
            weakref.finalize(self, os.close, descriptor).atexit = False
        if 0 <= (age := time.time() - status.st_mtime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)
        width = min(_SAMPLE_BYTES, status.st_size)
        stride = (status.st_size - width) // (_SAMPLES - 1)
        self._samples = np.ndarray(_SAMPLES, f"V{width}", self.mapping.contents, 0, (stride,))
        self._sampled = self._samples.tobytes()
        self.has_changed = False
        """Whether a change was ever seen. A plan may hold what it read before that was undone."""

    def was_touched(self) -> bool:
        """Return whether anything was done to the file. Unlike `differs`, a rename counts too."""
        return self.differs() or self._new_status().st_ctime_ns != self._status.st_ctime_ns

    def _new_status(self) -> os.stat_result:
        try:
            return os.stat(self._handle)  # noqa: PTH116 - it takes a descriptor too.
        except OSError:
            return self._status

    def differs(self) -> bool:
        old, new = self._status, self._new_status()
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


class Watched(Protocol):
    """What weights are mapped from: a model's own file, or those of the cache."""

    name: str
    has_changed: bool

    def differs(self) -> bool: ...


class MappedFiles(list[Watched]):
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
    files.append(watched := WatchedFile(file, status))
    return watched.mapping.contents
