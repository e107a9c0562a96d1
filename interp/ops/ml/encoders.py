"""Encoders of categories, as other categories or as one-hot columns."""

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, dtype_name, is_float, is_integer
from interp.ir.types import TensorType
from interp.ops.ml.base import ABSENT, Tabular, Vocabulary
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_integer, require_number
from interp.support.errors import InputError, ModelError, ShapeError
from interp.support.properties import cached_property


def _kind(dtype: DType) -> tuple[bool, bool]:
    return is_integer(dtype), is_float(dtype)


@operator
class LabelEncoder(Tabular):
    piecewise_constant = True
    keys_strings: Array = ABSENT
    keys_int64s: Array = ABSENT
    keys_floats: Array = ABSENT
    keys_tensor: Array = ABSENT
    values_strings: Array = ABSENT
    values_int64s: Array = ABSENT
    values_floats: Array = ABSENT
    values_tensor: Array = ABSENT
    default_string: str = "_Unused"
    default_int64: int = -1
    default_float: float = -0.0
    default_tensor: Array = ABSENT

    @cached_property
    def keys(self) -> Vocabulary:
        return Vocabulary(self.one_of("keys_strings", "keys_int64s", "keys_floats", "keys_tensor"))

    @cached_property
    def values(self) -> Array:
        """The value of each key, and then the default."""
        values = self.one_of("values_strings", "values_int64s", "values_floats", "values_tensor")
        if self.default_tensor.size:
            return np.concatenate([values, self.table("default_tensor", values.dtype, 1)])
        number = self.default_float if is_float(values.dtype) else self.default_int64
        default = self.default_string if values.dtype == STRING else number
        return np.concatenate([values, np.array([default]).astype(values.dtype)])

    def check_attributes(self) -> None:
        super().check_attributes()
        if (keys := len(self.keys.keys)) != (values := len(self.values) - 1):
            raise ModelError(f"has {keys} keys, but {values} values")

    def infer(self, x: TensorType) -> TensorType:
        if _kind(x.dtype) != _kind(dtype := self.keys.keys.dtype):
            raise ShapeError(f"the keys are {dtype_name(dtype)}, but the input is {x}")
        return x.with_dtype(self.values.dtype)

    def eval(self, x: Array) -> Array:
        return self.keys.translate(x, self.values)


@operator
class CategoryMapper(Tabular):
    """A map from strings to integers, and from integers to strings."""

    cats_strings: Array
    cats_int64s: Array
    default_string: str = "_Unused"
    default_int64: int = -1

    @cached_property
    def categories(self) -> tuple[Vocabulary, Vocabulary]:
        strings = self.table("cats_strings", STRING)
        return Vocabulary(strings), Vocabulary(self.table("cats_int64s", INT64, len(strings)))

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != STRING:
            require_integer(x, "an input that is not text")
        return x.with_dtype(INT64 if x.dtype == STRING else STRING)

    def eval(self, x: Array) -> Array:
        strings, integers = self.categories
        if x.dtype == STRING:
            return strings.translate(x, np.append(integers.keys, self.default_int64))
        return integers.translate(x, np.append(strings.keys, np.array(self.default_string, STRING)))


@operator
class OneHotEncoder(Tabular):
    """A one-hot encoder, which truncates floats. An unknown category gives `zeros` or an error."""

    piecewise_constant = True
    cats_strings: Array = ABSENT
    cats_int64s: Array = ABSENT
    zeros: bool = True

    @cached_property
    def categories(self) -> Vocabulary:
        return Vocabulary(self.one_of("cats_strings", "cats_int64s"))

    def infer(self, x: TensorType) -> TensorType:
        if self.cats_strings.size:
            require_dtype(x, STRING)
        else:
            require_number(x)
        return TensorType(FLOAT32, (*x.shape, len(self.categories.keys)))

    def eval(self, x: Array) -> Array:
        found = self.categories.find(np.trunc(x) if is_float(x.dtype) else x)
        if not self.zeros and (found < 0).any():
            raise InputError(f"{x[found < 0].tolist()[0]!r} is in no category")
        return (found[..., None] == np.arange(len(self.categories.keys))).astype(FLOAT32)
