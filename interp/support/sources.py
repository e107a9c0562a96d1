"""Digests of interp's own source, since a checkout changes while its version does not."""

import os
from collections.abc import Collection, Iterable, Iterator

from xxhash import xxh3_128


def source_digest(paths: Iterable[str], left_out: Collection[str] = ()) -> str:
    """Hash these Python files, and those in these folders, but for subfolders named `left_out`."""
    digest = xxh3_128()
    for path in paths:
        for name in [path] if path.endswith(".py") else _python_files(path, left_out):
            with open(name, "rb", buffering=0) as file:  # noqa: PTH123 - a `Path` doubles the time.
                digest.update(file.readall())
    return digest.hexdigest()


def _python_files(folder: str, left_out: Collection[str]) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted({*folders} - {"__pycache__", *left_out})
        yield from (f"{parent}/{name}" for name in sorted(files) if name.endswith(".py"))
