"""The files that custom operators read while they run, as Python's audit events report them."""

import os
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from interp.ops.user_functions import UserFunction
from interp.tools.batch.provenance import Reading, content_digest, stamps_of

_REMEMBERED = 64
"""A function may keep what it has read, so its first files count for all later parts."""


class _Log:
    """What one function has opened."""

    def __init__(self) -> None:
        self.first: dict[str, str | None] = {}
        self.recent: set[Reading] = set()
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
    for function in functions:
        _install_hook()
        _logs.setdefault(function, _Log())


def take_readings(functions: Iterable[UserFunction]) -> list[Reading]:
    """Return the files that results since the last call may rest on, but not the functions' own."""
    readings: set[Reading] = set()
    for log in (_logs[function] for function in functions):
        readings |= {x for x in (*log.first.items(), *log.recent) if x[0] not in log.written}
        log.recent.clear()
    return sorted(readings, key=str)


def file_digest(path: str) -> str | None:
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
