"""What the operators of ai.onnx.ml share: tables in attributes, and inputs of rows of features."""

import inspect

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
    """An operator whose attributes hold tables, which are checked as they are read."""

    domain = "ai.onnx.ml"
    host_only = True

    def check_attributes(self) -> None:
        """Build all that is derived from the tables, so that a damaged file fails on loading."""
        for name, member in inspect.getmembers(type(self)):
            if isinstance(member, cached_property):
                getattr(self, name)

    def table(self, name: str, dtype: DType, *lengths: int) -> Array:
        """The attribute `name` as a vector of `dtype`, of one of `lengths` if any are given."""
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
        """A table of `length` positions in something of `limit` items."""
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
        """The one table that is given, of alternatives whose names tell their dtypes."""
        given = [name for name in names if getattr(self, name).size]
        if len(given) != 1:
            raise ModelError(f"needs exactly one of the attributes {', '.join(names)}")
        named = (dtype for word, dtype in _LISTED.items() if word in given[0])
        return self.table(given[0], next(named, getattr(self, given[0]).dtype))


def rows_and_columns(x: TensorType) -> tuple[Dim, Dim]:
    """The shape of a matrix of features. A vector is one row."""
    require_number(x)
    if x.rank not in (1, 2):
        raise ShapeError(f"the input must have rank 1 or 2, but has shape {show_shape(x.shape)}")
    return x.shape[0] if x.rank == 2 else 1, x.shape[-1]


def as_rows(x: Array) -> Array:
    """A matrix of features to compute with: float32, unless `x` is wider."""
    return np.atleast_2d(x).astype(np.result_type(x.dtype, FLOAT32), copy=False)
