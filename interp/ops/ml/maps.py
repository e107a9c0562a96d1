"""Conversions between maps and tensors. At run time a map is a dict of numbers and strings."""

from typing import Any, Literal

import numpy as np

from interp.ir.dims import unknown_dim
from interp.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, dtype_name
from interp.ir.guards import require_equal
from interp.ir.types import MapType, SequenceType, TensorType, Type, type_of
from interp.ops.ml.base import ABSENT, Labelled, Tabular, Vocabulary, rows_and_columns
from interp.ops.registry import operator
from interp.support.errors import InputError, ShapeError
from interp.support.properties import cached_property

_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}


def _value_dtype(x: Type, key: DType) -> DType:
    """Return the dtype of a map's values. Its keys must be strings if and only if `key` is."""
    match x:
        case MapType(found, TensorType(dtype=dtype)) if (found == STRING) == (key == STRING):
            return dtype
    raise ShapeError(f"needs a map from {dtype_name(key)} to scalars, but got {x}")


@operator
class ZipMap(Labelled):
    """A dict from labels to scores for each row."""

    classlabels_int64s: Array = ABSENT
    classlabels_strings: Array = ABSENT

    def infer(self, x: TensorType) -> SequenceType:
        require_equal(rows_and_columns(x)[1], len(self.labels), "the numbers of columns and labels")
        return SequenceType(MapType(self.labels.dtype, x.with_shape(())))

    def eval(self, x: Array) -> list[dict[Any, float]]:
        labels = self.labels.tolist()
        return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@operator
class DictVectorizer(Tabular):
    """A map as one row, with a column for each known key. Others are ignored, as in sklearn."""

    int64_vocabulary: Array = ABSENT
    string_vocabulary: Array = ABSENT

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.one_of("int64_vocabulary", "string_vocabulary"))

    def infer(self, x: Type) -> TensorType:
        keys = self.vocabulary.keys
        return TensorType(_value_dtype(x, keys.dtype), [1, len(keys)])

    def eval(self, x: dict[Any, Any]) -> Array:
        keys = self.vocabulary.keys
        dtype = _value_dtype(type_of(x), keys.dtype)
        row = np.full(len(keys) + 1, "" if dtype == STRING else 0, dtype)
        row[self.vocabulary.find(np.array(list(x), keys.dtype))] = np.array(list(x.values()), dtype)
        return row[None, :-1]


@operator
class CastMap(Tabular):
    """One row of a map's values: in the order of their keys, or each in the column of its key."""

    cast_to: Literal["TO_FLOAT", "TO_INT64", "TO_STRING"] = "TO_FLOAT"
    map_form: Literal["DENSE", "SPARSE"] = "DENSE"
    max_map: int = 1

    def infer(self, x: Type) -> TensorType:
        _value_dtype(x, INT64)
        columns = self.max_map if self.map_form == "SPARSE" else unknown_dim()
        return TensorType(_CASTS[self.cast_to], [1, columns])

    def eval(self, x: dict[int, Any]) -> Array:
        keys, dtype = sorted(x), _CASTS[self.cast_to]
        values = np.array([self._cast(x[key]) for key in keys], dtype)
        if self.map_form == "DENSE":
            return values[None]
        if keys and not 0 <= keys[0] <= keys[-1] < self.max_map:
            raise InputError(f"the keys {keys[0]} to {keys[-1]} are not in [0, {self.max_map - 1}]")
        row = np.full((1, self.max_map), "0" if dtype == STRING else 0, dtype)
        row[0, keys] = values
        return row

    def _cast(self, value: str | float) -> str | float:
        if self.cast_to == "TO_STRING":
            return value if isinstance(value, str) else f"{value:f}"
        return int(value) if self.cast_to == "TO_INT64" else float(value)
