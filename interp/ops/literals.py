"""Converting Python numbers and lists to arrays, without silently changing their values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from interp.ir.dims import Expr
from interp.ir.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    Array,
    DType,
    dtype_name,
    dtype_named,
    finite_range,
    is_integer,
)
from interp.support.errors import ShapeError


def as_dtype(given: Any) -> DType:
    try:
        return dtype_named(given) if isinstance(given, str) else np.dtype(given)
    except (AttributeError, TypeError, ValueError):
        raise ShapeError(f"{given!r} is not a dtype") from None


def holds_symbols(literal: object) -> bool:
    """Return whether `literal` is a dim, or nested lists of dims, with at least one symbolic."""
    entries = list(_flattened(literal))
    return any(isinstance(entry, Expr) for entry in entries) and all(
        isinstance(entry, Expr | int | np.integer) for entry in entries
    )


def _flattened(literal: object) -> Iterator[object]:
    if isinstance(literal, list | tuple):
        for item in literal:
            yield from _flattened(item)
    else:
        yield literal


def natural_array(literal: object) -> Array:
    """Convert to the default dtype: float32 for floats, int64 for integers and empty lists."""
    array = _numbers(literal)
    if array.size and array.dtype.kind in "fb":
        return array.astype(FLOAT32 if array.dtype.kind == "f" else BOOL)
    return exact_array(array, INT64)


def exact_array(literal: object, dtype: DType) -> Array:
    """Convert to `dtype`. Floats may round, but an integer dtype must hold each number exactly."""
    if isinstance(literal, np.ndarray) and literal.dtype == dtype:
        return literal
    array = _numbers(literal)
    if array.size and (is_integer(dtype) or dtype == BOOL):
        low, high = finite_range(dtype)
        fractions = array[np.floor(array) != array] if array.dtype.kind == "f" else array.flat[:0]
        for number in (*fractions[:1].tolist(), array.min().item(), array.max().item()):
            if not low <= number <= high or number != int(number):
                raise ShapeError(
                    f"{number} does not fit in {dtype_name(dtype)}: "
                    "convert the tensor first, with astype"
                )
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _numbers(literal: object) -> Array:
    is_huge = isinstance(literal, int) and not -(2**63) <= literal < 2**64
    array = np.asarray(literal, float if is_huge else None)
    if array.dtype.kind in "OSU":
        raise TypeError(f"expected a Tensor, an array or numbers, but got {literal!r}")
    return array
