"""Opening a data set by its name, and data sets with a file for each row."""

import glob
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from interp.support.errors import InputError
from interp.tools.batch.source import DataSource, Record, RowSpec
from interp.tools.batch.tables import ArrayTable, CsvTable, ParquetTable
from interp.tools.reading.errors import error_context, quoted
from interp.tools.reading.files import ARCHIVES, FORMATS, UNREAD_MEDIA, read_file, restore_dtype

_PARQUET = (".parquet", ".pq")
_TEXT = [suffix for suffix, format_ in FORMATS.items() if format_ in ("json", "csv")]
_KINDS = ({*FORMATS, *chain(*UNREAD_MEDIA)} - {*_TEXT}, _PARQUET, _TEXT)
"""The kinds of file by priority: a folder's rows are its files of the first kind that it holds.

Media that cannot be read make bad rows, so that they are not lost in silence.
"""


def open_source(name: str, spec: RowSpec, destination: Path, hidden: str = "._") -> DataSource:
    """Open a table, a folder or a glob, skipping names that start with one of `hidden`."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - it never raises.
    if not name or path.is_file():
        return _open_file(path, spec)
    folder, pattern, found = _listing(path)
    results = f"{os.path.abspath(destination)}{os.sep}"  # noqa: PTH100 - it keeps links.
    found = [file for file in found if not os.path.normpath(folder / file).startswith(results)]
    skipped_files = {file for file in found if _is_hidden(file, pattern, hidden)}
    for kind in _KINDS:
        of_kind = sorted(file for file in found if Path(file).suffix.lower() in kind)
        if files := [file for file in of_kind if file not in skipped_files]:
            source: DataSource
            if kind is _PARQUET:
                source = ParquetTable([folder / file for file in files], spec)
            else:
                source = FileSource(folder, files, spec)
            source.skipped_files = [file for file in of_kind if file in skipped_files]
            return source
    formats = ", ".join([*FORMATS, *_PARQUET])
    names = '. Names that start with "_" or "." are passed over' if skipped_files else ""
    raise InputError(f"holds no file of the formats {formats}{names}")


def _is_hidden(file: str, pattern: str, hidden: str) -> bool:
    """Return whether a name on the way to `file` is hidden, unless the pattern asks for it."""
    asked = [part for part in Path(pattern).parts if part[0] in hidden]
    names = (name for name in Path(file).parts if name[0] in hidden)
    return any(not any(fnmatchcase(name, part) for part in asked) for name in names)


def _open_file(path: Path, spec: RowSpec) -> DataSource:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    suffix = path.suffix.lower()
    if is_parquet or suffix in _PARQUET:
        return ParquetTable([path], spec)
    if FORMATS.get(suffix) == "csv":
        return CsvTable(path, spec)
    if suffix in (".npy", ".npz"):
        return ArrayTable(path, spec)
    if FORMATS.get(suffix) in ("image", "audio"):
        return FileSource(path.parent, [path.name], spec)
    raise InputError("is not a folder, a glob, or a .parquet, .csv, .tsv, .npz or .npy file")


def _listing(path: Path) -> tuple[Path, str, list[str]]:
    """Return the longest part of `path` that is a folder, the rest, and the files that match it."""
    folder = next(each for each in (path, *path.parents) if each.is_dir())
    pattern = "**" if folder == path else str(path.relative_to(folder))
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - it hides dots.
    if not found and folder != path:
        raise InputError("there is no such file or folder, and no file matches it")
    return folder, pattern, [file for file in dict.fromkeys(found) if not (folder / file).is_dir()]


class FileSource(DataSource):
    """A data set with a file for each row, whose id is its path. Several inputs need an archive."""

    id_type = pa.string()
    decodes_files = names_files = True

    def __init__(self, folder: Path, files: Sequence[str], spec: RowSpec) -> None:
        if spec.columns or spec.id_column:
            raise InputError("has a file for each row, and so no columns to choose from")
        if len(spec.types) > 1 and not any(map(_archive_reader, files)):
            raise InputError(
                f"has one value for each row, but the model needs {quoted(spec.types)}: "
                "save each row as a .npz file, or give all rows the same for the others with -i"
            )
        self._folder, self._files, self.spec, self.count = folder, files, spec, len(files)
        digest = hashlib.sha256()
        for file in files:
            digest.update(os.fsencode(file) + b"\0")
            with suppress(OSError):  # Its row will say why.
                stat = (folder / file).stat()
                digest.update(b"%d %d\0" % (stat.st_size, stat.st_mtime_ns))
        self.digest = digest.hexdigest()

    def records(self, start: int) -> Iterator[Record]:
        for file in map(self._files.__getitem__, range(start, self.count)):
            name = os.fsencode(file).decode(errors="backslashreplace")
            yield Record(name, partial(self._value, file, {}), partial(self._paths, file))

    def _paths(self, file: str, _: str) -> list[Path]:
        return [self._folder / file]

    def require_unchanged(self) -> None:
        self._folder.stat()

    def _value(self, file: str, members: dict[str, Any], name: str) -> Any:
        """Read an input from a file. `members` caches an archive from one input to the next."""
        if len(self.spec.types) == 1:
            return self.spec.from_file(name, self._folder, file)
        with error_context(file):
            if not members and (read := _archive_reader(file)):
                members |= read(read_file(self._folder / file))
            if name not in members:
                raise InputError(f'has no "{name}"')
        return restore_dtype(members[name], self.spec.types[name])


def _archive_reader(file: str) -> Any:
    return ARCHIVES.get(FORMATS.get(Path(file).suffix.lower(), ""))
