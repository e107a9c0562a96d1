"""Results as a CSV or TSV table, with a line for each item on their first axis."""

import codecs
import csv
import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import BinaryIO

import numpy as np

from interp.ir.dtypes import in_numpy_dtype
from interp.ir.types import Data, MapType, SequenceType, TensorType, Type, type_of
from interp.support.errors import InputError
from interp.support.numbered import fold_rows
from interp.tools.writing.archives import require_no_lod

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_table(types: Mapping[str, Type]) -> None:
    counts = {}
    for name, type_ in types.items():
        if isinstance(type_, SequenceType) and isinstance(type_.element, TensorType):
            raise InputError(f'a table cannot hold "{name}", which is a {type_}')
        if isinstance(type_, TensorType | MapType):
            dims = type_.dims if isinstance(type_, TensorType) else ()
            if dims is not None and isinstance(count := (*dims, 1)[0], int):
                counts[name] = count
    _require_one_count(counts)


def write_table(file: BinaryIO, values: Mapping[str, Data], delimiter: str) -> None:
    """Write the results side by side, under a header that names each element of a row."""
    require_no_lod(values)
    parts = {name: _columns(name, data) for name, data in values.items()}
    _require_one_count({name: len(rows) for name, (_, rows) in parts.items()})
    header = [_as_text(title) for titles, _ in parts.values() for title in titles]
    tables = [rows for _, rows in parts.values()]
    texts = chain(header, *(rows.flat for rows in tables if rows.dtype.kind == "U"))
    # Without a byte order mark, Excel takes UTF-8 for the machine's legacy encoding.
    encoding = "utf-8" if all(text.isascii() for text in texts) else "utf-8-sig"
    writer = csv.writer(codecs.getwriter(encoding)(file, "backslashreplace"), delimiter=delimiter)
    writer.writerow(header)
    writer.writerows([*chain(*map(_cells, rows))] for rows in zip(*tables, strict=True))


def _require_one_count(counts: Mapping[str, int]) -> None:
    if len(set(counts.values())) > 1:
        found = ", ".join(f'"{name}" has {count:,}' for name, count in fold_rows(counts.items()))
        raise InputError(f"a table needs the same number of rows from each result, but {found}")


def _columns(name: str, data: Data) -> tuple[list[str], np.ndarray]:
    """Return the columns' titles, and the values as [rows, columns]."""
    if isinstance(data, np.ndarray):
        array = in_numpy_dtype(np.atleast_1d(data))
        rows = array.reshape(len(array), math.prod(array.shape[1:]))
        if rows.shape[1] == 1 and not name.isdecimal():  # A header of numbers would read as data.
            return [name], rows
        indices = np.ndindex(*array.shape[1:] or (1,))
        return [name + "".join(f"[{i}]" for i in index) for index in indices], rows
    maps = [data] if isinstance(data, dict) else data
    if not (maps and all(isinstance(row, dict) and row.keys() == maps[0].keys() for row in maps)):
        raise InputError(f'a table cannot hold "{name}", which is a {type_of(data)}')
    rows = np.array([[row[key] for key in maps[0]] for row in maps])
    return [f"{name}[{key}]" for key in maps[0]], rows


def _cells(row: np.ndarray) -> Iterator[str]:
    """Format a row. Numbers get the fewest digits that round-trip in their dtype."""
    if row.dtype.kind == "U":
        return map(_as_text, row.tolist())
    return map(str, row.astype(np.float32) if row.dtype == np.float16 else row)


def _as_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
