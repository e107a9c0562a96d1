"""The base classes of data sources: rows with ids, read from any position."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from interp.ir.dtypes import Array
from interp.ir.types import TensorType
from interp.support.errors import InputError
from interp.tools.reading.audio import SampleRate, sample_rate
from interp.tools.reading.columns import (
    ID_COLUMN,
    find_column,
    match_columns,
    require_columns,
    row_size,
    table_array,
)
from interp.tools.reading.errors import error_context, quoted
from interp.tools.reading.files import detect_format, read_file, read_value
from interp.tools.reading.images import ImageOptions


@dataclass(frozen=True)
class RowSpec:
    """The inputs that each row supplies, and the options for reading them."""

    types: Mapping[str, TensorType]
    columns: Mapping[str, Sequence[str]]
    id_column: str | None
    images: ImageOptions
    rate: SampleRate | None

    def from_content(self, name: str, content: bytes, suffix: str = "") -> Any:
        if (format_ := detect_format(content, suffix)) == "audio" and self.rate:
            self.rate.require(sample_rate(content))
        return read_value(content, format_, name, self.types[name], self.images)

    def from_file(self, name: str, folder: Path, relative: str) -> Any:
        with error_context(relative):
            return self.from_content(name, read_file(folder / relative), Path(relative).suffix)


class Record(NamedTuple):
    """A row of a data source, not yet decoded."""

    id: object
    value: Callable[[str], Any]
    """A reader of an input by its name, which raises if the row is bad."""
    files: Callable[[str], Sequence[Path | bytes]] = lambda _: ()
    """A function from an input's name to the path or content of each of its files."""


class DataSource(ABC):
    spec: RowSpec
    count: int
    id_type: Any
    """The Arrow type of the ids."""
    digest: str
    """A digest that changes when the rows do."""
    can_seek = True
    """Whether seeking to a row is cheaper than reading up to it."""
    decodes_files = False
    """Whether rows are costly enough to be read by several threads."""
    names_files = False
    skipped_files: Sequence[str] = ()
    """The files that would hold rows, but for a name that starts with "_"."""

    @abstractmethod
    def records(self, start: int) -> Iterator[Record]: ...

    @abstractmethod
    def require_unchanged(self) -> None:
        """Raise if the rows are no longer those that `digest` stands for."""

    def files_of(self, records: Sequence[Record]) -> list[Path]:
        names = self.spec.types if self.names_files else ()
        files = (file for record in records for name in names for file in record.files(name))
        return [*dict.fromkeys(file for file in files if isinstance(file, Path))]

    def arrays(self, record: Record) -> dict[str, Array]:
        arrays = {}
        for name, type_ in self.spec.types.items():
            value = record.value(name)
            try:
                arrays[name] = table_array(value, type_)
            except InputError as error:
                raise InputError(f'the input "{name}" {error}') from error
        return arrays


class Table(DataSource):
    def __init__(
        self,
        paths: Sequence[Path],
        columns: Sequence[str],
        spec: RowSpec,
        numeric: Collection[int] = (),
    ) -> None:
        self.paths, self.columns, self.spec = paths, columns, spec
        self.id_column = _id_column(columns, spec)
        self.chosen = _chosen_columns(columns, spec, self.id_column, numeric)
        self._stamps = self._current_stamps()
        digest = hashlib.sha256()
        for path in paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()

    @property
    def used_columns(self) -> list[int]:
        used = {index for indexes in self.chosen.values() for index in indexes}
        return sorted(used if self.id_column is None else used | {self.id_column})

    def require_unchanged(self) -> None:
        if self._current_stamps() != self._stamps:
            raise InputError("has changed while the job ran")

    def _current_stamps(self) -> list[tuple[int, int]]:
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, self.paths)]


def _id_column(columns: Sequence[str], spec: RowSpec) -> int | None:
    if spec.id_column is None:
        return find_column(columns, ID_COLUMN)
    found = require_columns(columns, [spec.id_column])
    if len(found) > 1:
        raise InputError(f"can take its ids from one column, not from {len(found)}")
    return found[0]


def _chosen_columns(
    columns: Sequence[str], spec: RowSpec, id_column: int | None, numeric: Collection[int]
) -> dict[str, list[int]]:
    chosen = {name: require_columns(columns, names) for name, names in spec.columns.items()}
    chosen = match_columns(columns, spec.types, [id_column], numeric) | chosen
    if missing := [name for name in spec.types if name not in chosen]:
        raise InputError(
            f"has no column for the input {quoted(missing)}, only {quoted(columns)}. "
            f"Choose with --column {missing[0]}=COLUMN, or give all rows one value with -i."
        )
    for name, found in chosen.items():
        if len(found) > 1 and row_size(spec.types[name]) not in (None, 1, len(found)):
            raise InputError(f'gives {len(found)} columns to "{name}": {spec.types[name]}')
    return chosen
