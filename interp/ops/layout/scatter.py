"""Writing elements by index, into a copy of the data."""

from typing import Literal

import numpy as np

from interp.ir.conditions import require_at_least
from interp.ir.dtypes import FLOAT64, INT64, Array, is_float, is_integer
from interp.ir.errors import InputError, ShapeError
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module, widen
from interp.ops.layout.gather import (
    element_offsets,
    indexed_rows,
    require_element_indices,
    tuple_length,
)
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_shape, same_dtype

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


class Scattering(Operator):
    """Updates of one element are combined with each other and with it. Otherwise the last wins."""

    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

    def check_dtypes(self, x: TensorType, updates: TensorType) -> None:
        dtype = same_dtype(x, updates)
        if self.reduction == "mean" and not (is_float(dtype) or is_integer(dtype)):
            raise ShapeError(f"a mean needs integers or floats, but the data is {x}")

    def write(self, rows: Array, offsets: Array, updates: Array) -> Array:
        """`rows`, with each row of `updates` put at its offset."""
        if self.reduction == "mean":
            return _mean(rows, offsets, updates).astype(rows.dtype)
        if self.reduction == "none":
            result = rows.copy()
            result[offsets] = updates
            return result
        result = widen(rows).copy()
        getattr(array_module(rows), _COMBINERS[self.reduction]).at(result, offsets, widen(updates))
        return result.astype(rows.dtype, copy=False)

    def track(self, x: TensorType, indices: TensorType, updates: TensorType) -> Array:
        arrays = x.entries, indices.value, updates.entries
        if self.reduction != "none" or any(array is None for array in arrays):
            raise Undetermined
        result: Array = self.eval(*arrays)
        return result


def _mean(rows: Array, offsets: Array, updates: Array) -> Array:
    """Each term is divided before it is added, so that no sum overflows. Integers round down."""
    xp = array_module(rows)
    wide = FLOAT64 if is_float(rows.dtype) else np.uint64 if rows.dtype.kind == "u" else INT64
    counts = xp.ones(len(rows), wide)
    xp.add.at(counts, offsets, 1)
    counts = counts.reshape(-1, *[1] * (rows.ndim - 1))

    def total(divide: np.ufunc) -> Array:
        result: Array = divide(rows.astype(wide), counts)
        xp.add.at(result, offsets, divide(updates.astype(wide), counts[offsets]))
        return result

    if is_float(rows.dtype):
        return total(np.divide)
    return total(np.floor_divide) + total(np.remainder) // counts


@operator
class ScatterElements(Scattering):
    """The inverse of GatherElements."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.check_dtypes(x, updates)
        require_element_indices(x, indices, self.axis)
        require_shape(updates, indices.shape, "the updates")
        return x

    def eval(self, x: Array, indices: Array, updates: Array) -> Array:
        offsets = element_offsets(x, indices, self.axis)
        return self.write(x.ravel(), offsets.ravel(), updates.ravel()).reshape(x.shape)


@operator
class ScatterND(Scattering):
    """The inverse of GatherND."""

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.check_dtypes(x, updates)
        slices = x.shape[tuple_length(indices, x.rank) :]
        require_shape(updates, indices.shape[:-1] + slices, "the updates")
        return x

    def eval(self, x: Array, indices: Array, updates: Array) -> Array:
        rows, offsets = indexed_rows(x, indices)
        updates = updates.reshape(len(offsets), rows.shape[1])
        return self.write(rows, offsets, updates).reshape(x.shape)


@operator
class TensorScatter(Operator):
    """Write `update` into a cache along `axis`, from a position of each sample's own."""

    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"

    def infer(
        self, cache: TensorType, update: TensorType, starts: TensorType | None = None
    ) -> TensorType:
        same_dtype(cache, update)
        axis = checked_axis(self.axis, min(cache.rank, update.rank))
        if axis == 0:
            raise ShapeError("axis must not be 0, which is the batch axis")
        require_shape(update, cache.with_dim(axis, update.shape[axis]).shape, "the update")
        require_at_least(cache.shape[axis], update.shape[axis], "the length of the cache")
        if starts is not None:
            require_integer(starts, "write_indices")
            require_shape(starts, cache.shape[:1], "write_indices")
        return cache

    def eval(self, cache: Array, update: Array, starts: Array | None = None) -> Array:
        xp, size, length = array_module(cache), cache.shape[self.axis], update.shape[self.axis]
        samples, steps = xp.indices((len(cache), length), sparse=True)
        if starts is not None:
            starts = starts.astype(INT64)
            last = size - length
            if self.mode == "linear" and (outside := (starts < 0) | (starts > last)).any():
                raise InputError(f"the write index {starts[outside][0]} is outside [0, {last}]")
            steps = (starts[samples] % size + steps) % size
        result = cache.copy()
        np.moveaxis(result, self.axis, 1)[samples, steps] = np.moveaxis(update, self.axis, 1)
        return result
