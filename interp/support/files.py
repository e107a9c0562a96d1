"""Atomic writing of output files, and checks of their paths."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from interp.support.errors import Error, InputError

TEMPORARY_PREFIX = ".interp-"
MODEL_SUFFIXES = (".onnx",)
PAGE_SUFFIXES = (".html", ".htm")
TRACE_SUFFIXES = (".json",)
_NO_FORMAT = ("", ".tmp", ".part")


def checked_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """Return the one of `suffixes` that `path` ends in, or the first if it names no format."""
    if (suffix := path.suffix.lower()) in _NO_FORMAT or suffix[1:].isdecimal():
        return suffixes[0]
    if suffix not in suffixes:
        known = f"formats are {', '.join(suffixes)}" if suffixes[1:] else f"format is {suffixes[0]}"
        raise InputError(f"{path}: cannot be written as {suffix}: the {known}")
    return suffix


def require_writable(path: Path) -> None:
    """Fail now, and not after the work, if `path` cannot be written."""
    with _reporting_write_errors(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        if not _is_stream(path):
            temporary = _temporary_path(path)
            temporary.touch(exist_ok=False)
            temporary.unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which takes the place of `path` once it is written in full."""
    with _reporting_write_errors(path):
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        temporary = _temporary_path(path)
        try:
            with temporary.open("xb") as file:
                yield file
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            temporary.replace(os.path.realpath(path))
        finally:
            temporary.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file()


def _temporary_path(path: Path) -> Path:
    # Beside the real file, since a rename is atomic only within one file system.
    return Path(os.path.realpath(path)).with_name(f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}")


@contextmanager
def _reporting_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Error(f"{path}: cannot be written: its folder does not exist") from error
    except OSError as error:
        raise Error(f"{path}: cannot be written: {error.strerror}") from error
