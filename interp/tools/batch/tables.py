"""Parquet, CSV and NumPy tables. A cell holds a value, a list, or a file's path or content."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from interp.ir.dtypes import STRING, Array, DType
from interp.support.errors import InputError
from interp.tools.batch.source import Record, RowSpec, Table
from interp.tools.reading.columns import ID_COLUMN
from interp.tools.reading.csv_file import CsvFile
from interp.tools.reading.csv_header import Line
from interp.tools.reading.errors import decoding, error_context
from interp.tools.reading.files import FORMATS, restore_dtype
from interp.tools.reading.json_data import from_json, load_json
from interp.tools.reading.numbers import read_number

_PARQUET = "a Parquet table"
_ROWS_PER_READ = 64
_BUFFER_BYTES = 1 << 20
_NUMPY = "a .npz or .npy file"


def _is_path(text: str) -> bool:
    return "." + text.rpartition(".")[2].lower() in FORMATS


class CsvTable(Table):
    can_seek = False
    names_files = True

    def __init__(self, path: Path, spec: RowSpec) -> None:
        named = [*chain.from_iterable(spec.columns.values()), spec.id_column or ID_COLUMN]
        names = [each for name in named for each in name.replace("..", ",").split(",")]
        expected = [*spec.types, *(name for name in names if not name.isdecimal())]
        self.csv = CsvFile(path, expected, size=None)
        super().__init__([path], self.csv.columns, spec, self.csv.numeric_columns)
        for name in self.chosen.keys() - spec.columns.keys():
            self.csv.require_named(name, self.chosen[name], spec.types[name])
        self.count = sum(1 for _ in self.csv.lines())
        self.id_type = pa.int64() if self.id_column is None else pa.string()

    def records(self, start: int) -> Iterator[Record]:
        for position, line in enumerate(islice(self.csv.lines(), start, None), start):
            id_ = self._id(position, line)
            yield Record(id_, partial(self._value, line), partial(self._files, line))

    def _id(self, position: int, line: Line) -> object:
        if self.id_column is None:
            return position
        cell = "".join(line.cells[self.id_column : self.id_column + 1])
        return cell.encode(errors="surrogateescape").decode(errors="backslashreplace") or None

    def _path(self, line: Line, name: str) -> str | None:
        """Return the cell of an input, if that names a file."""
        first, *others = self.chosen[name]
        if others or self.spec.types[name].dtype == STRING:
            return None
        cell = "".join(line.cells[first : first + 1]).strip()
        return cell if _is_path(cell) else None

    def _files(self, line: Line, name: str) -> list[Path]:
        return [self.paths[0].parent / path] if (path := self._path(line, name)) else []

    def _value(self, line: Line, name: str) -> Any:
        columns = self.chosen[name]
        self.csv.text(line, columns[0])  # It refuses a line of another width.
        if path := self._path(line, name):
            return self.spec.from_file(name, self.paths[0].parent, path)
        return self.csv.values(line, columns, self.spec.types[name])


class ParquetTable(Table):
    """One file, or several with the same columns."""

    def __init__(self, paths: Sequence[Path], spec: RowSpec) -> None:
        with decoding(_PARQUET):
            schema = pq.read_schema(paths[0])
            numeric = [i for i, field in enumerate(schema) if _is_number(field.type)]
            super().__init__(paths, schema.names, spec, numeric)
            self._groups: list[list[int]] = []
            for path in paths:
                with pq.ParquetFile(path) as file:
                    if not all(schema[i] in [*file.schema_arrow] for i in self.used_columns):
                        raise InputError(
                            f"has other columns in {path.name} than in {paths[0].name}"
                        )
                    groups = map(file.metadata.row_group, range(file.num_row_groups))
                    self._groups.append([group.num_rows for group in groups])
        self.counts = [*map(sum, self._groups)]
        """The number of rows in each file."""
        self.count = sum(self.counts)
        self.id_type = pa.int64() if self.id_column is None else schema[self.id_column].type
        if pa.types.is_dictionary(self.id_type):
            self.id_type = self.id_type.value_type
        self.decodes_files = self.names_files = not all(
            pa.types.is_primitive(schema[i].type) or hasattr(schema[i].type, "value_type")
            for i in chain.from_iterable(self.chosen.values())
        )

    def records(self, start: int) -> Iterator[Record]:
        position = start
        for folder, batch in self._batches(start):
            arrays = {i: _plain(batch[self.columns[i]]) for i in self.used_columns}
            cells = {i: _cells(array) for i, array in arrays.items()}
            ids = range(position, position + len(batch))
            for row, id_ in enumerate(ids if self.id_column is None else arrays[self.id_column]):
                place = folder, cells, row
                yield Record(id_, partial(self._value, *place), partial(self._files, *place))
            position += len(batch)

    def _batches(self, skipped: int) -> Iterator[tuple[Path, Any]]:
        """Yield the rows after the first `skipped`, with the folder that their paths start from."""
        names = [self.columns[i] for i in self.used_columns]
        for path, groups in zip(self.paths, self._groups, strict=True):
            first = 0
            while first < len(groups) and skipped >= groups[first]:
                skipped, first = skipped - groups[first], first + 1
            if first == len(groups):
                continue
            # Without a buffer, Arrow reads a whole row group at once, whatever its size.
            options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
            with decoding(_PARQUET), pq.ParquetFile(path, **options) as file:
                rest = range(first, len(groups))
                for batch in file.iter_batches(_ROWS_PER_READ, rest, names, use_threads=False):
                    if skipped < len(batch):
                        yield path.parent, batch.slice(skipped)
                    skipped = max(skipped - len(batch), 0)

    def _files(
        self, folder: Path, cells: dict[int, Any], row: int, name: str
    ) -> list[Path | bytes]:
        files: list[Path | bytes] = []
        for column in self.chosen[name] if self.spec.types[name].dtype != STRING else ():
            cell = cells[column][row]
            if isinstance(cell, pa.Scalar) and not isinstance(cell, pa.ListScalar):
                with suppress(InputError):
                    if isinstance(value := _unwrapped(_from_arrow(cell)), bytes):
                        files.append(value)
                    elif isinstance(value, str) and _is_path(value):
                        files.append(folder / value)
        return files

    def _value(self, folder: Path, cells: dict[int, Any], row: int, name: str) -> Any:
        values = []
        for column in self.chosen[name]:
            value = cells[column][row]
            if type(value) not in (int, float, np.ndarray):
                with error_context(f'the column "{self.columns[column]}"'):
                    value = self._decoded(folder, _unwrapped(_from_arrow(value)), name)
            values.append(value)
        return values if len(values) > 1 else values[0]

    def _decoded(self, folder: Path, value: Any, name: str) -> Any:
        type_ = self.spec.types[name]
        if type_.dtype == STRING or not isinstance(value, str | bytes):
            return value
        if isinstance(value, bytes):
            return self.spec.from_content(name, value)
        if _is_path(value):
            return self.spec.from_file(name, folder, value)
        is_list = value.lstrip().startswith("[")
        return from_json(load_json(value), type_) if is_list else read_number(value, ".")


def _unwrapped(value: Any) -> Any:
    """Return the content or the path in a struct, as Hugging Face's data sets hold media."""
    return (value.get("bytes") or value.get("path") or value) if isinstance(value, dict) else value


def _plain(array: Any) -> Any:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _cells(array: Any) -> Any:
    """Convert a column of numbers or lists of them at once, as Arrow's scalars are slow to make."""
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    if _is_number(array.type):
        return array.to_pylist()
    if isinstance(array, pa.FixedSizeListArray):
        array = array.cast(pa.list_(array.type.value_type))
    is_list = isinstance(array, pa.ListArray | pa.LargeListArray)
    is_numeric_list = is_list and _is_number(array.type.value_type)
    if not is_numeric_list or array.null_count or array.values.null_count:
        return array
    values = array.values.to_numpy()
    return [values[start:stop] for start, stop in pairwise(array.offsets.to_pylist())]


def _is_number(type_: Any) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_)


def _from_arrow(cell: Any) -> Any:
    if cell is None or (isinstance(cell, pa.Scalar) and not cell.is_valid):
        raise InputError("holds null")
    if isinstance(cell, pa.FixedShapeTensorScalar):
        return cell.to_numpy()
    with decoding("a number, text or a list"):
        if not isinstance(cell, pa.ListScalar):
            return cell.as_py() if isinstance(cell, pa.Scalar) else cell
        if cell.values.null_count:
            raise InputError("holds null in a list")
        if pa.types.is_primitive(cell.values.type):
            return np.asarray(cell.values)
        return [*map(_from_arrow, cell.values)]


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: DType


class ArrayTable(Table):
    """A .npz or .npy file: each array is a column, with the rows on its first axis."""

    can_seek = False

    def __init__(self, path: Path, spec: RowSpec) -> None:
        self._members = [path.name]
        with decoding(_NUMPY):
            if path.suffix.lower() == ".npz":
                with zipfile.ZipFile(path) as archive:
                    self._members = archive.namelist()
        super().__init__([path], [name.removesuffix(".npy") for name in self._members], spec)
        headers = {}
        for column in self.used_columns:
            with error_context(f'"{self.columns[column]}"'), self._opened(column) as (header, _):
                headers[column] = header
        lengths = {self.columns[column]: header.shape[0] for column, header in headers.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"has arrays with different numbers of rows: {lengths}")
        self.count = max(lengths.values())
        self.id_type = pa.int64() if self.id_column is None else _id_type(headers[self.id_column])

    def records(self, start: int) -> Iterator[Record]:
        columns = self.used_columns
        rows = zip(*(self._rows(column, start) for column in columns), strict=True)
        for position, row in enumerate(rows, start):
            cells = dict(zip(columns, row, strict=True))
            id_ = position if self.id_column is None else cells[self.id_column].item()
            yield Record(id_, partial(self._value, cells))

    def _value(self, cells: dict[int, Array], name: str) -> Any:
        values = [restore_dtype(cells[i], self.spec.types[name]) for i in self.chosen[name]]
        return values if len(values) > 1 else values[0]

    def _rows(self, column: int, start: int) -> Iterator[Array]:
        with self._opened(column) as ((shape, is_fortran, dtype), file):
            if is_fortran:  # Its rows are spread over the whole of it.
                whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F")
                yield from (whole[index, ...] for index in range(start, shape[0]))
                return
            size = math.prod(shape[1:]) * dtype.itemsize
            file.seek(file.tell() + start * size)
            for _ in range(start, shape[0]):
                yield np.frombuffer(file.read(size), dtype).reshape(shape[1:])

    @contextmanager
    def _opened(self, column: int) -> Iterator[tuple[_Header, IO[bytes]]]:
        with decoding(_NUMPY), ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.paths[0].open("rb"))
            if self.paths[0].suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(self._members[column]))
            yield _read_header(file), file


def _read_header(file: IO[bytes]) -> _Header:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    header = _Header(*read(file))
    if header.dtype.hasobject:
        raise InputError("holds pickled objects, which are never loaded")
    if not header.shape:
        raise InputError("is a single value, not rows: give it to all rows with -i")
    return header


def _id_type(header: _Header) -> Any:
    if len(header.shape) > 1 or header.dtype.kind not in "iufUS":
        raise InputError(
            f"has ids that are {header.dtype}{list(header.shape)}, not numbers or text"
        )
    return pa.from_numpy_dtype(header.dtype.newbyteorder("="))
