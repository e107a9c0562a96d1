"""A .npz or .npy file as a table: each array is a column, with the rows on its first axis."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from interp.ir.dtypes import Array, DType
from interp.support.errors import InputError
from interp.tools.batch.source import Record, Table, Wanted
from interp.tools.reading.errors import decoding, error_context
from interp.tools.reading.files import restore_dtype

_KIND = "a .npz or .npy file"


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: DType


class ArrayTable(Table):
    can_seek = False

    def __init__(self, path: Path, wanted: Wanted) -> None:
        self._members = [path.name]
        with decoding(_KIND):
            if path.suffix.lower() == ".npz":
                with zipfile.ZipFile(path) as archive:
                    self._members = archive.namelist()
        super().__init__([path], [name.removesuffix(".npy") for name in self._members], wanted)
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
        values = [restore_dtype(cells[i], self.wanted.types[name]) for i in self.chosen[name]]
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
        with decoding(_KIND), ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.paths[0].open("rb"))
            if self.paths[0].suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(self._members[column]))
            yield _read_header(file), file


def _read_header(file: IO[bytes]) -> _Header:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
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
