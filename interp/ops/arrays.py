"""Help for array definitions."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, FLOAT64, STRING, Array, DType, is_narrow_float
from interp.support.errors import InputError

_Method = TypeVar("_Method", bound=Callable[..., Any])
_SHORT_SUM = 64


def array_module(x: Array) -> Any:
    """NumPy, or the module that `x` belongs to.

    Calls such as `np.exp(x)` reach that module by themselves. Those that make an array from
    nothing, such as `arange`, go through this.
    """
    if TYPE_CHECKING or isinstance(x, np.ndarray | np.generic):
        return np
    return sys.modules[type(x).__module__.partition(".")[0]]


def zeros_like(x: Array, shape: Sequence[Dim]) -> Array:
    """Zeros of the dtype of `x`, where the zero of strings is the empty one."""
    return array_module(x).full(shape, "" if x.dtype == STRING else 0, x.dtype)


def widen(x: Array) -> Array:
    """In float32, if `x` is a narrower float."""
    return x.astype(FLOAT32) if is_narrow_float(x.dtype) else x


def sum_dtype(dtype: DType, terms: int) -> DType:
    """Return the dtype in which that many terms can be added one by one without drifting."""
    return FLOAT64 if dtype == FLOAT32 and terms > _SHORT_SUM else dtype


def in_float32(definition: _Method) -> _Method:
    """Make `eval` compute in float32 when its first input is a narrower float.

    Its float32 results are rounded to that input's dtype, once, at the end.
    """

    @wraps(definition)
    def widened(self: object, *inputs: Array | None) -> Any:
        first = inputs[0]
        if first is None or not is_narrow_float(first.dtype):
            return definition(self, *inputs)
        results = definition(self, *(None if x is None else widen(x) for x in inputs))
        results = results if isinstance(results, tuple) else (results,)
        return tuple(y.astype(first.dtype) if y.dtype == FLOAT32 else y for y in results)

    return cast(_Method, widened)


def checked_indices(indices: Array, size: int) -> Array:
    """Indices into an axis of `size`, counted from the front. One out of range is an error."""
    indices = indices.astype(np.int64, copy=False)
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise InputError(f"the index {indices[outside][0]} is outside [{-size}, {size - 1}]")
    return np.where(indices < 0, indices + size, indices)


def put_rows(target: Array, offsets: Array, rows: Array) -> None:
    """Set `target[offsets]` to `rows`. Of several for one offset, the last wins."""
    if (xp := array_module(target)) is not np:  # CuPy's writes race, so they must all be alike.
        last = xp.zeros(len(target), np.uint64)
        xp.maximum.at(last, offsets, xp.arange(len(offsets), dtype=np.uint64))
        rows = rows[last[offsets].astype(np.int64)]
    target[offsets] = rows


def open_grid(x: Array, shape: Sequence[int]) -> list[Array]:
    """The coordinates along each axis of `shape`, shaped to broadcast, on the device of `x`."""
    xp, axes = array_module(x), range(len(shape))
    return [xp.arange(shape[i]).reshape([shape[j] if j == i else 1 for j in axes]) for i in axes]


def extreme_along(
    x: Array, method: Literal["min", "max"], axes: tuple[int, ...], *, of_none: float
) -> Array:
    """The least or the greatest along `axes`, which are dropped. CuPy takes no `initial`."""
    if x.size:
        return getattr(x, method)(axes)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return array_module(x).full(kept, of_none, x.dtype)


def on_one_device(arrays: Sequence[Array]) -> Sequence[Array]:
    """If some are on a device, the others join them."""
    xp = next((module for module in map(array_module, arrays) if module is not np), None)
    return arrays if xp is None else [xp.asarray(x) for x in arrays]
