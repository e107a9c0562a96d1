"""The file that a model came from, for those who hand it to another engine."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Origin(NamedTuple):
    file: Path
    folder: Path
    """Where the files of its weights are."""
    stamp: tuple[int, int] | None

    @staticmethod
    def of(file: Path, folder: Path | None) -> Origin:
        return Origin(file.absolute(), (folder or file.parent).absolute(), _stamp(file))

    @property
    def is_unchanged(self) -> bool:
        return self.stamp is not None and self.stamp == _stamp(self.file)


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
