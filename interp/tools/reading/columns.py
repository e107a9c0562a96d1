"""Matching a table's columns to a model's inputs, and converting their cells to arrays."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from interp.ir.dtypes import BOOL, STRING, Array, is_integer
from interp.ir.types import TensorType
from interp.model.inputs import convert_input
from interp.support.errors import InputError
from interp.tools.reading.errors import quoted

ID_COLUMN = "id"
_INDEX_COLUMNS = ("unnamed: 0", "__index_level_0__")
"""What pandas calls an unnamed index when it is saved."""
_LARGEST_EXACT = 2**53


def find_column(columns: Sequence[str], name: str) -> int | None:
    """Return a column's index, ignoring case if there is no exact match."""
    found = [i for i, column in enumerate(columns) if column == name] or [
        i for i, column in enumerate(columns) if column.casefold() == name.casefold()
    ]
    if len(found) > 1:
        raise InputError(f'has {len(found)} columns called "{name}"')
    return found[0] if found else None


def require_columns(columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices of columns, each given by its name or as `A,B` or `FIRST..LAST`."""
    found = []
    for name in names:
        if (index := find_column(columns, name)) is not None:
            found.append(index)
        elif "," in name:
            found += require_columns(columns, [each.strip() for each in name.split(",")])
        elif name.count("..") == 1:
            first, last = require_columns(columns, name.split(".."))
            found += range(first, last + 1) if first <= last else range(first, last - 1, -1)
        else:
            raise InputError(f'has no column "{name}", only {quoted(columns)}')
    return found


def match_columns(
    columns: Sequence[str],
    types: Mapping[str, TensorType],
    taken: Collection[int | None] = (),
    numeric: Collection[int] = (),
) -> dict[str, list[int]]:
    """Give each input the column of its name, or a lone input all columns if they fill it.

    They fill it even if a `numeric` one has its name, as x does among x, y and z. If the numeric
    ones alone fill it, the others are labels.
    """
    found = {name: find_column(columns, name) for name in types}
    matched = {name: [index] for name, index in found.items() if index is not None}
    if len(types) == 1:
        [(name, own)], rest = found.items(), data_columns(columns, taken)
        may_take_all = own is None or (own in numeric and own in rest)
        size, numbers = row_size(types[name]), [i for i in rest if i in numeric]
        if may_take_all and len(rest) in (1, size):
            matched[name] = rest
        elif may_take_all and len(numbers) == size != 1 and types[name].dtype != STRING:
            matched[name] = numbers
    return matched


def data_columns(columns: Sequence[str], taken: Collection[int | None] = ()) -> list[int]:
    """Return the columns that are not `taken` and are no index or id."""
    ignored = (ID_COLUMN, *_INDEX_COLUMNS)
    has_index = [*columns[:1]] == [""] or [*columns[:2]] == ["index", "0"]  # As pandas writes it.
    return [
        i
        for i, name in enumerate(columns)
        if i not in taken and name.casefold() not in ignored and (i or not has_index)
    ]


def row_size(type_: TensorType) -> int | None:
    """Return the number of values behind the first axis, if the model fixes it."""
    sizes = [dim for dim in (type_.dims or ())[1:] if isinstance(dim, int)]
    return math.prod(sizes) if type_.dims and len(sizes) == type_.rank - 1 else None


def table_array(values: object, type_: TensorType) -> Array:
    """Convert cells to the input's dtype. Whole floats pass for integers, as tables store them."""
    if isinstance(values, np.ndarray) and values.dtype == type_.dtype != STRING:
        return values
    if type_.dtype == BOOL or is_integer(type_.dtype):
        values = _as_integers(values)
    return convert_input(values, type_.with_shape(None))


def _as_integers(values: object) -> object:
    if isinstance(values, np.ndarray):
        return _as_integers(values.tolist()) if values.dtype.kind == "f" else values
    if isinstance(values, list):
        return [*map(_as_integers, values)]
    if not isinstance(values, float):
        return values
    if not (values.is_integer() and abs(values) <= _LARGEST_EXACT):
        raise InputError(f"holds {values}, where an integer belongs")
    return int(values)


def unflattened(rows: Array, type_: TensorType) -> Array:
    """Reshape flat rows as the model fixes one, such as 784 pixels to [1, 28, 28]."""
    if rows.ndim <= 2 and rows.size and rows.size // len(rows) == row_size(type_):
        return rows.reshape(len(rows), *type_.shape[1:])
    return rows


def with_rank(array: Array, type_: TensorType) -> Array:
    """Add leading axes of size 1, up to the input's rank."""
    return array[(None,) * (len(type_.dims or ()) - array.ndim) + (...,)]
