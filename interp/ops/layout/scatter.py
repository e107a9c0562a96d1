"""Writing elements by index, into a copy of the data."""

from typing import Literal

import numpy as np

from interp.ir.dtypes import FLOAT64, INT64, Array, is_float, is_integer
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module, open_grid, put_rows, require_within, sum_dtype, widen
from interp.ops.elementwise.arithmetic import Mod
from interp.ops.gradients import Outputs
from interp.ops.layout.gather import (
    GatherElements,
    GatherND,
    element_offsets,
    indexed_rows,
    require_element_indices,
    tuple_length,
)
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_shape, same_dtype
from interp.ops.tensor import Tensor, full, where
from interp.support.errors import ShapeError

_UFUNCS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


class ScatterBase(Operator):
    """A scatter. `reduction` combines an element with its updates; without one the last wins."""

    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

    def check_dtypes(self, x: TensorType, updates: TensorType) -> None:
        dtype = same_dtype(x, updates)
        if self.reduction == "mean" and not (is_float(dtype) or is_integer(dtype)):
            raise ShapeError(f"a mean needs integers or floats, but the data is {x}")

    def write(self, rows: Array, offsets: Array, updates: Array) -> Array:
        """Return a copy of `rows`, with each row of `updates` scattered to its offset."""
        if self.reduction == "mean":
            return _mean(rows, offsets, updates).astype(rows.dtype)
        if self.reduction == "none":
            result = rows.copy()
            put_rows(result, offsets, updates)
            return result
        dtype = sum_dtype(widen(updates).dtype, len(offsets) if self.reduction == "add" else 0)
        result, ufunc = rows.astype(dtype), getattr(array_module(rows), _UFUNCS[self.reduction])
        ufunc.at(result, offsets, updates.astype(dtype, copy=False))
        return result.astype(rows.dtype, copy=False)

    def read(self, x: Tensor, indices: Tensor) -> Tensor:
        """Gather the elements of `x` that the updates land on."""
        raise NotImplementedError

    def grad(
        self, out: Outputs, x: Tensor, indices: Tensor, updates: Tensor
    ) -> tuple[Tensor, None, Tensor]:
        dy = out.grad
        if self.reduction == "add":
            return dy, None, self.read(dy, indices)
        if self.reduction == "none":
            positions = arange(updates.type.size).reshape(*updates.shape)
            last = self.read(self(full(x.shape, 0, INT64), indices, positions), indices)
            erased = self(dy, indices, updates.zeros_like())
            return erased, None, where(last.equals(positions), self.read(dy, indices), 0)
        if self.reduction == "mul":
            return self._product_grad(dy, x, indices, updates)
        own = self._takes_part(x, out.value)
        others = self._takes_part(updates, self.read(out.value, indices))
        share = dy / self.replace(reduction="add")(own, indices, others)
        return share * own, None, self.read(share, indices) * others

    def _takes_part(self, term: Tensor, result: Tensor) -> Tensor:
        """Return 1 for each term of a mean, and for each that ties for an extreme; otherwise 0."""
        if self.reduction == "mean":
            return full(term.shape, 1, term.dtype)
        return (~(term < result if self.reduction == "max" else term > result)).astype(term.dtype)

    def _product_grad(
        self, dy: Tensor, x: Tensor, indices: Tensor, updates: Tensor
    ) -> tuple[Tensor, None, Tensor]:
        # Factors of 0 cannot be divided out. Where just one is left, its slope still counts.
        add, zero = self.replace(reduction="add"), updates.equals(0)

        def of_others(terms: Tensor) -> Tensor:
            return self.read(add(x.zeros_like(), indices, terms), indices) - terms

        zeros, lone = of_others(zero.astype(x.dtype)), of_others(where(zero, updates, 0))
        factors = where(zero, 1, updates)
        others = self.read(self(dy * x, indices, factors), indices) / factors
        others = where(zeros > 1, 0, others * where(zeros > 0, lone, 1))
        return self(dy, indices, updates), None, others

    def track(self, x: TensorType, indices: TensorType, updates: TensorType) -> Array:
        arrays = x.entries, indices.value, updates.entries
        if self.reduction != "none" or any(array is None for array in arrays):
            raise Undetermined
        return self.eval(*arrays)


def _mean(rows: Array, offsets: Array, updates: Array) -> Array:
    """Scatter a mean. Terms are divided first, so that no sum overflows. Integers round down."""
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
class ScatterElements(ScatterBase):
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.check_dtypes(x, updates)
        require_element_indices(x, indices, self.axis)
        require_shape(updates, indices.shape, "the updates")
        return x

    def eval(self, x: Array, indices: Array, updates: Array) -> Array:
        offsets = element_offsets(x, indices, self.axis)
        return self.write(x.ravel(), offsets.ravel(), updates.ravel()).reshape(x.shape)

    def read(self, x: Tensor, indices: Tensor) -> Tensor:
        return GatherElements(axis=self.axis)(x, indices)


@operator
class ScatterND(ScatterBase):
    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.check_dtypes(x, updates)
        slices = x.shape[tuple_length(indices, x.rank) :]
        require_shape(updates, indices.shape[:-1] + slices, "the updates")
        return x

    def eval(self, x: Array, indices: Array, updates: Array) -> Array:
        rows, offsets = indexed_rows(x, indices)
        updates = updates.reshape(len(offsets), rows.shape[1])
        return self.write(rows, offsets, updates).reshape(x.shape)

    def read(self, x: Tensor, indices: Tensor) -> Tensor:
        return GatherND()(x, indices)


@operator
class TensorScatter(Operator):
    """A write of `update` into a KV cache along `axis`, at a position for each sample."""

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
        size, length = cache.shape[self.axis], update.shape[self.axis]
        samples, steps = open_grid(cache, (len(cache), length))
        if starts is not None:
            starts = starts.astype(INT64)
            if self.mode == "linear":
                require_within(starts, 0, size - length, "the write index")
            steps = (starts[samples] % size + steps) % size
        result = cache.copy()
        np.moveaxis(result, self.axis, 1)[samples, steps] = np.moveaxis(update, self.axis, 1)
        return result

    def grad(
        self, out: Outputs, cache: Tensor, update: Tensor, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        axis = checked_axis(self.axis, cache.rank)
        steps = arange(update.shape[axis]).reshape(-1, *[1] * (cache.rank - axis - 1))
        if starts is not None:
            first = starts.astype(INT64).unsqueeze(*range(1, cache.rank))
            steps = Mod()(Mod()(first, cache.shape[axis]) + steps, cache.shape[axis])
        written = GatherElements(axis=axis)(out.grad, steps.broadcast_to(*update.shape))
        return self(out.grad, update.zeros_like(), starts), written
