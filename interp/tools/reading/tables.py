"""A whole CSV file as the inputs of one run, with a row of the batch on each line."""

import io
import math
import re
from collections.abc import Collection, Mapping, Sequence

from interp.ir.dtypes import Array
from interp.ir.types import TensorType
from interp.support.errors import InputError
from interp.tools.reading.columns import (
    ID_COLUMN,
    data_columns,
    match_columns,
    table_array,
    unflattened,
    with_rank,
)
from interp.tools.reading.headers import Line
from interp.tools.reading.problems import quoted
from interp.tools.reading.sheets import Sheet

_TOTALS = re.compile(r"(grand )?totals?:?|sum(me)?:?", re.IGNORECASE)


def read_table(content: bytes, types: Mapping[str, TensorType]) -> dict[str, Array]:
    """The inputs that have a column of their name. Failing that, a lone input takes them all."""
    sheet = Sheet(lambda: io.BytesIO(content), [*types, ID_COLUMN], _fixed_size(types))
    chosen = match_columns(sheet.columns, types, numeric=sheet.numeric_columns)
    if len(types) == 1:
        [(name, type_)] = types.items()
        sheet.require_named(name, chosen.setdefault(name, data_columns(sheet.columns)), type_)
    if not chosen:
        raise InputError(f"has no column for any of {quoted(types)}: write -i NAME=FILE")
    if not ((lines := [*sheet.lines()]) and all(chosen.values())):
        raise InputError(f"holds no data below its header, {quoted(sheet.columns)}")
    _require_no_totals(lines[-1], {column for columns in chosen.values() for column in columns})
    return {name: _read(sheet, lines, columns, types[name]) for name, columns in chosen.items()}


def _fixed_size(types: Mapping[str, TensorType]) -> int | None:
    """Return the number of values of a lone input, if the model fixes it."""
    [dims, *others] = [type_.dims for type_ in types.values()] or [None]
    sizes = [dim for dim in dims or () if isinstance(dim, int)]
    return math.prod(sizes) if dims is not None and len(sizes) == len(dims) and not others else None


def _require_no_totals(line: Line, used: Collection[int]) -> None:
    labels = (cell for i, cell in enumerate(line.cells) if i not in used)
    if any(map(_TOTALS.fullmatch, labels)):
        raise InputError(f"line {line.number}: seems to hold totals, not data: remove or rename it")


def _read(sheet: Sheet, lines: Sequence[Line], columns: Sequence[int], type_: TensorType) -> Array:
    values = [sheet.values(line, columns, type_) for line in lines]
    rows = unflattened(table_array(values, type_), type_)
    if type_.dims is None:
        return rows
    if type_.rank < 2 and (len(rows) == 1 or rows.ndim == 1):
        return rows.reshape((-1,) if type_.rank or rows.size > 1 else ())
    if rows.ndim == 1 and type_.dims[0] != 1:
        rows = rows[:, None]
    rows = with_rank(rows, type_)
    last = type_.dims[-1] if rows.ndim == type_.rank else 0
    if isinstance(last, int) and last != rows.shape[-1]:
        names = quoted(sheet.columns[i] for i in columns)
        advice = "" if sheet.has_header else " If its commas are decimal marks, use points."
        raise InputError(
            f"has {len(columns)} column(s), {names}, which do not fit {type_}.{advice}"
        )
    return rows
