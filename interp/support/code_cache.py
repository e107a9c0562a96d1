"""The kernel cache on disk. Any failure there only costs the time to compile again."""

import hashlib
import itertools
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from interp.support.errors import DeviceError
from interp.support.folders import cache_folder
from interp.support.limits import Limit

CACHE_BYTES = Limit("the bytes of cached kernels", "INTERP_CACHE_SIZE", 256 << 20, DeviceError)
_DIGEST_BYTES = hashlib.sha256().digest_size
_WRITES_PER_TRIM = 64
_writes = itertools.count()


def cached_code(name: str, compile_: Callable[[], bytes]) -> bytes:
    """Return the code, compiled on a miss. The file `name` must cover all that it depends on."""
    if (code := find_code(name)) is None:
        store_code(name, code := compile_())
    return code


def find_code(name: str) -> bytes | None:
    return _read(cache_folder() / "kernels" / name)


def store_code(name: str, code: bytes) -> None:
    _write(cache_folder() / "kernels" / name, code)


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user, or the administrator, can write to a file."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """Return the code that follows a file's digest, or None if the file is missing or damaged."""
    with suppress(OSError):
        if _is_private(path.parent.stat()) and path.is_file():
            with path.open("rb") as file:
                # The open file is what counts: the folder may have been swapped since.
                stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
            if stored[:_DIGEST_BYTES] == _digest(path, code := stored[_DIGEST_BYTES:]):
                return code
    return None


def _write(path: Path, code: bytes) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent.stat()):
            return
        if next(_writes) % _WRITES_PER_TRIM == 0:
            _trim(path.parent)
        try:
            partial.touch(0o644, exist_ok=False)
            partial.write_bytes(_digest(path, code) + code)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Delete the least recently used files, until the rest fit `CACHE_BYTES`."""
    files = []
    for entry in os.scandir(folder):
        with suppress(OSError):  # Another process may be trimming too.
            if entry.name.endswith((".o", ".cubin", ".partial")):
                status = entry.stat()
                files.append((max(status.st_atime, status.st_mtime), status.st_size, entry.path))
    room = CACHE_BYTES.value
    for _, size, name in sorted(files, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                Path(name).unlink()
