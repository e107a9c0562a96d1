"""Comparison of results and inferred types with a case's stored outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from interp.ir.dims import Expr
from interp.ir.dtypes import Array, dtype_name, in_numpy_dtype
from interp.ir.types import (
    UNKNOWN,
    Data,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    show_shape,
)

_BFLOAT16_RTOL = 2**-6
"""Two units in the last place, which ONNX's runner allows bfloat16."""


def differences(actual: Any, expected: Data, rtol: float, atol: float) -> Iterator[str]:
    """Yield how a result differs from the stored one, by the rules of ONNX's own runner."""
    if isinstance(expected, list) and isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            yield f"has {len(actual)} items, not {len(expected)}"
        for index, pair in enumerate(zip(actual, expected, strict=False)):
            yield from (f"item {index} {text}" for text in differences(*pair, rtol, atol))
    elif isinstance(expected, dict) and isinstance(actual, dict):
        if actual.keys() != expected.keys():
            yield f"has the keys {list(actual)}, not {list(expected)}"
            return
        values = np.array(list(expected.values()))
        found = np.array([actual[key] for key in expected], values.dtype)
        yield from _array_differences(found, values, rtol, atol)
    elif isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray | np.generic):
        yield from _array_differences(np.asarray(actual), expected, rtol, atol)
    elif actual is not None or expected is not None:
        yield f"is a {type(actual).__name__}, not a {type(expected).__name__}"


def _array_differences(actual: Array, expected: Array, rtol: float, atol: float) -> Iterator[str]:
    is_text = expected.dtype.kind in "OU"
    if actual.shape != expected.shape:
        yield f"has the shape {show_shape(actual.shape)}, not {show_shape(expected.shape)}"
    elif actual.dtype != expected.dtype and not (is_text and actual.dtype.kind in "OU"):
        yield f"is {dtype_name(actual.dtype)}, not {dtype_name(expected.dtype)}"
    elif wrong := np.argwhere(~_matches(actual, expected, rtol, atol)).tolist():
        first = tuple(wrong[0])
        yield (
            f"differs in {len(wrong)} of {expected.size} elements: "
            f"{list(first)} is {actual[first]}, not {expected[first]}"
        )


def _matches(actual: Array, expected: Array, rtol: float, atol: float) -> Array:
    if expected.dtype.kind in "OU":
        return np.asarray(actual == expected)
    if expected.dtype.name == "bfloat16":
        rtol = max(rtol, _BFLOAT16_RTOL)
    with np.errstate(all="ignore"):
        close = np.isclose(in_numpy_dtype(actual), in_numpy_dtype(expected), rtol, atol, True)
    return np.asarray(close)


def agrees(inferred: Type, real: Data) -> bool:
    """Return whether `real` has the inferred type. What is unknown agrees with all."""
    if isinstance(inferred, OptionalType):
        return real is None or agrees(inferred.element, real)
    if isinstance(inferred, SequenceType):
        if not isinstance(real, list):
            return False
        items = [inferred.element] * len(real) if inferred.items is None else inferred.items
        return len(items) == len(real) and all(map(agrees, items, real))
    if isinstance(inferred, MapType):
        return isinstance(real, dict)
    if not isinstance(inferred, TensorType):
        return True
    if not isinstance(real, np.ndarray) or real.dtype != inferred.dtype:
        return False
    if inferred.dims is None:
        return True
    pairs = zip(inferred.dims, real.shape, strict=False)
    return inferred.rank == real.ndim and all(isinstance(d, Expr) or d == n for d, n in pairs)


def is_complete(inferred: Type) -> bool:
    """Return whether every dim is a number."""
    if isinstance(inferred, SequenceType) and inferred.items is not None:
        return all(map(is_complete, inferred.items))
    if isinstance(inferred, SequenceType | OptionalType):
        return is_complete(inferred.element)
    if isinstance(inferred, TensorType):
        return inferred.static_shape is not None
    return inferred != UNKNOWN
