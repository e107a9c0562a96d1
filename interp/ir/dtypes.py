"""Element types: NumPy's dtypes, and those of ml_dtypes, which is imported on demand."""

import re
from functools import cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)
"""The dtype of string tensors, which are object arrays of `str`."""


@cache
def dtype_named(name: str) -> DType:
    if name == "string":
        return STRING
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


@cache
def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def is_float(dtype: DType) -> bool:
    return "float" in dtype_name(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype_name(dtype).startswith(("int", "uint"))


def is_narrow_float(dtype: DType) -> bool:
    """Return whether this is a float of under 32 bits, whose arithmetic is done in float32."""
    return dtype.itemsize < 4 and is_float(dtype)


def in_numpy_dtype(array: Array) -> Array:
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(FLOAT32 if is_float(array.dtype) else INT8)


def finite_range(dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest finite value, as exact ints for an integer type."""
    if dtype == BOOL:
        return 0, 1
    limits: Any = np
    if dtype.type.__module__ != "numpy":
        import ml_dtypes

        limits = ml_dtypes
    if is_integer(dtype):
        return int(limits.iinfo(dtype).min), int(limits.iinfo(dtype).max)
    return float(limits.finfo(dtype).min), float(limits.finfo(dtype).max)


def bit_width(dtype: DType) -> int:
    """Return the bits of one element when packed. In an array it takes at least a byte."""
    narrow = re.fullmatch(r"(?:u?int|float)([246])(_.*)?", dtype_name(dtype))
    return int(narrow[1]) if narrow else 8 * dtype.itemsize
