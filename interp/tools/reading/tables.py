"""A whole CSV file as the inputs of one run, with a row of the batch on each line."""

import io
from collections.abc import Mapping, Sequence

from interp.ir.dtypes import STRING, Array
from interp.ir.errors import InputError
from interp.ir.types import TensorType
from interp.tools.reading.columns import (
    ID_COLUMN,
    data_columns,
    named_columns,
    row_size,
    table_array,
    unflattened,
    with_rank,
)
from interp.tools.reading.problems import quoted
from interp.tools.reading.sheets import Sheet


def read_table(content: bytes, types: Mapping[str, TensorType]) -> dict[str, Array]:
    """The inputs that have a column of their name. Failing that, a lone input takes them all."""
    sheet = Sheet(lambda: io.BytesIO(content), [*types, ID_COLUMN])
    chosen = named_columns(sheet.columns, [*types]) if sheet.has_header else {}
    if len(types) == 1:
        [(name, type_)] = types.items()
        if type_.dtype == STRING and not chosen and row_size(type_) in (1, None):
            raise InputError(f'holds text, so it needs a header that calls its column "{name}"')
        chosen = {name: columns_of_lone_input(sheet, name, type_)}
    if not chosen:
        raise InputError(f"has no column for any of {quoted(types)}: write -i NAME=FILE")
    return {name: _read(sheet, columns, types[name]) for name, columns in chosen.items()}


def columns_of_lone_input(sheet: Sheet, name: str, type_: TensorType) -> list[int]:
    """A column may bear the input's name by chance, as x does among x, y and z."""
    columns = data_columns(sheet.columns, {})
    named = named_columns(sheet.columns, [name]) if sheet.has_header else {}
    return named[name] if named and len(columns) != row_size(type_) else columns


def _read(sheet: Sheet, columns: Sequence[int], type_: TensorType) -> Array:
    if not columns or not (values := [sheet.values(x, columns, type_) for x in sheet.lines()]):
        raise InputError(f"holds no data below its header, {quoted(sheet.columns)}")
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
