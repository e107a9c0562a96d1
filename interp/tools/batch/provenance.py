"""What a part was made from, beside the job's model, source and options."""

import hashlib
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from interp.ops.user_functions import UserFunction
from interp.tools.batch.digest import digest_of

OpenedFile: TypeAlias = tuple[str, str | None]
"""A path that a custom operator opened, and its content's digest then."""
_REMEMBERED = 64
"""How many of a function's first files count for all later parts, as it may cache them."""


class Provenance(NamedTuple):
    """The digests that tell whether a part is stale, stored as a JSON list in this order."""

    code: str
    """The digest of the custom operators' code."""
    schema: str
    stamps: str
    """The digest of the sizes and times of the rows' files. While it holds, they are not read."""
    contents: str
    """The digest of those files' contents."""
    opened_files: Sequence[OpenedFile] = ()


def stamps_of(files: Iterable[Path]) -> str:
    return digest_of([*map(_stamp, files)])


def _stamp(file: Path) -> object:
    """Return what any write alters. `cp -p` can restore the mtime, but not the ctime."""
    try:
        stat = file.stat()
    except (OSError, ValueError):
        return None
    return [os.fspath(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def content_digest(file: Path) -> bytes | None:
    """Return a file's SHA-256, or None if it cannot be read. Its row then says why."""
    try:
        if not file.is_file():  # A pipe can be read only once.
            return None
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").digest()
    except (OSError, ValueError):
        return None


class _Log:
    def __init__(self) -> None:
        self.first: dict[str, str | None] = {}
        self.recent: set[OpenedFile] = set()
        self.written: set[str] = set()

    def add(self, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
        elif path not in self.written:
            self.recent.add((path, digest := file_digest(path)))
            if path in self.first or len(self.first) < _REMEMBERED:
                self.first[path] = digest


_logs: WeakKeyDictionary[UserFunction, _Log] = WeakKeyDictionary()


def watch(functions: Iterable[UserFunction]) -> None:
    """Start logging the files that these functions open, through Python's audit events."""
    for function in functions:
        _install_hook()
        _logs.setdefault(function, _Log())


def take_opened_files(functions: Iterable[UserFunction]) -> list[OpenedFile]:
    """Return the files that results since the last call may rest on, but not those written."""
    opened_files: set[OpenedFile] = set()
    for log in (_logs[function] for function in functions):
        opened_files |= {x for x in (*log.first.items(), *log.recent) if x[0] not in log.written}
        log.recent.clear()
    return sorted(opened_files, key=str)


def file_digest(path: str) -> str | None:
    """Return a file's digest, cached until the file changes."""
    return _digest_at(path, stamps_of([Path(path)]))


@lru_cache(maxsize=4 * _REMEMBERED)
def _digest_at(path: str, _stamp: str) -> str | None:
    digest = content_digest(Path(path))
    return digest.hex() if digest else None


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _logs or isinstance(arguments[0], int):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not UserFunction.__call__.__code__:
        is_import = frame.f_code.co_filename.startswith("<frozen importlib")
        if is_import or frame.f_code is _on_event.__code__:
            return
        frame = frame.f_back
    if frame and (log := _logs.get(frame.f_locals["self"])):
        path = Path(os.fsdecode(arguments[0])).absolute()
        if path.parts[1:2] not in (("proc",), ("sys",), ("dev",)):
            log.add(str(path), arguments[2])
