"""Digests of interp's own source, since a checkout changes while its version does not."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from xxhash import xxh3_128

import interp


def source_digest(paths: Iterable[str], left_out: Collection[str] = ()) -> str:
    """Hash the version, these Python files, and those in these folders bar `left_out` ones."""
    digest = xxh3_128(interp.__version__.encode())
    for path in paths:
        for name in [path] if path.endswith(".py") else _python_files(path, left_out):
            # A frozen application has no source. Its version then tells all.
            with suppress(OSError), open(name, "rb", buffering=0) as file:  # noqa: PTH123
                digest.update(file.readall())
    return digest.hexdigest()


def _python_files(folder: str, left_out: Collection[str]) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted({*folders} - {"__pycache__", *left_out})
        yield from (f"{parent}/{name}" for name in sorted(files) if name.endswith(".py"))
