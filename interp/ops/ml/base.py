"""What the operators of ai.onnx.ml share: tables, labels and features."""

import inspect
from itertools import repeat

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, dtype_name
from interp.ir.types import TensorType, show_shape
from interp.ops.operator import Operator
from interp.ops.rules import require_number
from interp.support.errors import ModelError, ShapeError
from interp.support.properties import cached_property

ABSENT: Array = np.empty(0)
"""The default of a table. Files do not tell an empty list from a missing one."""

_LISTED = {"string": STRING, "float": FLOAT32, "int": INT64}


class Tabular(Operator):
    """An operator whose attributes hold tables, checked as they are read."""

    domain = "ai.onnx.ml"
    host_only = True

    def check_attributes(self) -> None:
        """Build all that is derived from the tables, so that a damaged file fails on loading."""
        for name, member in inspect.getmembers(type(self)):
            if isinstance(member, cached_property):
                getattr(self, name)

    def table(self, name: str, dtype: DType, *lengths: int) -> Array:
        """Return an attribute as a vector of `dtype`, of one of any given `lengths`."""
        table = getattr(self, name).ravel()
        if table.size and (
            (table.dtype == STRING) != (dtype == STRING)
            or not np.can_cast(table.dtype, dtype, "same_kind")
        ):
            raise ModelError(f"needs {name} to hold {dtype_name(dtype)}")
        if lengths and len(table) not in lengths:
            wanted = " or ".join(map(str, dict.fromkeys(lengths)))
            raise ModelError(f"has {len(table)} {name}, but needs {wanted}")
        return table.astype(dtype, copy=False)

    def indices(self, name: str, length: int, limit: int) -> Array:
        table = self.table(name, INT64, length)
        if (outside := table[(table < 0) | (table >= limit)]).size:
            raise ModelError(f"has {outside[0]} in {name}, which is outside [0, {limit - 1}]")
        return table

    def matrix(self, name: str, rows: int) -> Array:
        table = self.table(name, FLOAT32)
        if rows < 1 or not table.size or table.size % rows:
            raise ModelError(f"has {table.size} {name}, which do not make {rows} equal rows")
        return table.reshape(rows, -1)

    def one_of(self, *names: str) -> Array:
        """Return the one table that is given, of alternatives whose names tell their dtypes."""
        given = [name for name in names if getattr(self, name).size]
        if len(given) != 1:
            raise ModelError(f"needs exactly one of the attributes {', '.join(names)}")
        named = (dtype for word, dtype in _LISTED.items() if word in given[0])
        return self.table(given[0], next(named, getattr(self, given[0]).dtype))


class Labelled(Tabular):
    @cached_property
    def labels(self) -> Array:
        return self.one_of(*(name for name in self.attribute_names if "classlabels" in name))

    def labels_and_scores(self, rows: Dim, columns: int) -> list[TensorType]:
        return [TensorType(self.labels.dtype, [rows]), TensorType(FLOAT32, [rows, columns])]


def rows_and_columns(x: TensorType) -> tuple[Dim, Dim]:
    """Return the shape of a matrix of features. A vector is one row."""
    require_number(x)
    if x.rank not in (1, 2):
        raise ShapeError(f"the input must have rank 1 or 2, but has shape {show_shape(x.shape)}")
    return x.shape[0] if x.rank == 2 else 1, x.shape[-1]


def as_rows(x: Array) -> Array:
    return np.atleast_2d(x).astype(np.result_type(x.dtype, FLOAT32), copy=False)


class Vocabulary:
    """An index of keys. Of equal keys the last counts, and NaN is equal to NaN."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        if keys.dtype == STRING:
            self._positions = {key: position for position, key in enumerate(keys)}
        else:
            self._order = np.argsort(keys, kind="stable")
            self._sorted = keys[self._order]

    def find(self, x: Array) -> Array:
        """Return the position of each element among the keys, or -1."""
        if not self.keys.size:
            return np.full(x.shape, -1, INT64)
        if self.keys.dtype == STRING:
            found = map(self._positions.get, x.flat, repeat(-1))
            return np.fromiter(found, INT64, x.size).reshape(x.shape)
        place = np.searchsorted(self._sorted, x, side="right") - 1
        nearest = self._sorted[place]
        matches = (nearest == x) | ((nearest != nearest) & (x != x))
        return np.where(matches, self._order[place], -1)

    def translate(self, x: Array, values: Array) -> Array:
        """Map `x` to `values`, which has an item for each key and then the default."""
        return values[self.find(x).ravel()].reshape(x.shape)
