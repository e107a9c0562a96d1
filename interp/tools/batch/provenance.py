"""What a part was made from, beside the job's model, source and options."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from interp.tools.batch.digest import digest_of

Reading: TypeAlias = tuple[str, str | None]
"""A file's path, and the digest of what it held when it was read."""


class Provenance(NamedTuple):
    """Digests, by which a later run tells whether a finished part still holds."""

    code: str
    """Of the custom operators."""
    schema: str
    stamps: str
    """Of the sizes and times of the files that the rows name. While it holds, they are not read."""
    contents: str
    """Of what those files hold."""
    readings: Sequence[Reading] = ()
    """The files that custom operators opened."""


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
    """Return None for a file that cannot be read. Its row says why."""
    try:
        if not file.is_file():  # A pipe can be read only once.
            return None
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").digest()
    except (OSError, ValueError):
        return None
