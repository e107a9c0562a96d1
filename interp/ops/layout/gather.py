"""Reading elements by index. A negative index counts from the end; one out of range is an error."""

import math

import numpy as np

from interp.ir.dims import Dim, at_least, product
from interp.ir.dtypes import Array
from interp.ir.guards import assume_at_least, require_at_least, require_equal
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module, checked_indices, open_grid, require_within
from interp.ops.gradients import Outputs
from interp.ops.layout.base import Movement
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.pad import pad_to
from interp.ops.layout.sizes import arange
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_rank, require_shape
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError


@operator
class Gather(Movement):
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_integer(indices, "the indices")
        axis = checked_axis(self.axis, x.rank)
        return x.with_shape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def eval(self, x: Array, indices: Array) -> Array:
        taken = np.take(x, checked_indices(indices.ravel(), x.shape[self.axis]), self.axis)
        return taken.reshape(self.infer(TensorType.of(x), TensorType.of(indices)).shape)

    def grad(self, out: Outputs, x: Tensor, indices: Tensor) -> Tensor:
        axis = checked_axis(self.axis, x.rank)
        size = x.shape[axis]
        if (index := single_index(indices.type, size)) is None:
            return GatherGradient(axis=axis)(out.grad, indices, size)
        return pad_to(out.grad.reshape(*x.type.with_dim(axis, 1).shape), axis, index, size)


def single_index(indices: TensorType, size: Dim) -> Dim | None:
    """Return the only index, counted from the front, if known to lie within `size`."""
    if indices.size != 1 or indices.entries is None or (index := indices.as_dims()[0]) is None:
        return None
    index = index + size if at_least(-1, index) else index
    return index if assume_at_least(index, 0) and assume_at_least(size, index + 1) else None


@operator
class GatherElements(Movement):
    """A gather in which each index replaces its own position's coordinate along `axis`."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_element_indices(x, indices, self.axis)
        return x.with_shape(indices.shape)

    def eval(self, x: Array, indices: Array) -> Array:
        return np.take(x, element_offsets(x, indices, self.axis))

    def grad(self, out: Outputs, x: Tensor, indices: Tensor) -> Tensor:
        return x.zeros_like().scatter_add(self.axis, indices, out.grad)


def require_element_indices(x: TensorType, indices: TensorType, axis: int) -> None:
    require_integer(indices, "the indices")
    require_rank(indices, x.rank, "the indices")
    axis = checked_axis(axis, x.rank)
    for other, (size, used) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis:
            require_at_least(size, used, f"to hold the indices, axis {other} of the data")


def element_offsets(x: Array, indices: Array, axis: int) -> Array:
    """Return each index's offset in the flattened `x`."""
    coordinates = open_grid(x, indices.shape)
    coordinates[axis] = checked_indices(indices, x.shape[axis])
    offsets = coordinates[0]
    for size, coordinate in zip(x.shape[1:], coordinates[1:], strict=True):
        offsets = offsets * size + coordinate
    return offsets


@operator
class GatherND(Movement):
    """A gather by index tuples, which address the axes after the shared `batch_dims`."""

    batch_dims: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        batch, limit = self.batch_dims, min(x.rank, indices.rank)
        if not 0 <= batch < limit:
            raise ShapeError(f"batch_dims {batch} is outside [0, {limit - 1}]")
        for size, other in zip(x.shape[:batch], indices.shape, strict=False):
            require_equal(size, other, "the batch sizes of the data and of the indices")
        depth = tuple_length(indices, x.rank - batch)
        return x.with_shape(indices.shape[:-1] + x.shape[batch + depth :])

    def eval(self, x: Array, indices: Array) -> Array:
        rows, offsets = indexed_rows(x, indices, self.batch_dims)
        shape = indices.shape[:-1] + x.shape[self.batch_dims + indices.shape[-1] :]
        return np.take(rows, offsets, 0).reshape(shape)

    def grad(self, out: Outputs, x: Tensor, indices: Tensor) -> Tensor:
        # Gathering from the slices' own numbers turns each tuple into one index.
        addressed = x.shape[: self.batch_dims + tuple_length(indices.type, x.rank)]
        count = product(addressed)
        numbers = arange(count).reshape(*addressed, 1)  # GatherND takes no scalar.
        rows = self(numbers, indices).squeeze(-1)
        return GatherGradient()(out.grad, rows, count).reshape(*x.shape)


def tuple_length(indices: TensorType, axes: int) -> int:
    """Return how many of the `axes` each index tuple addresses."""
    require_integer(indices, "the indices")
    require_rank(indices, 1, "the indices", or_more=True)
    length = indices.shape[-1]
    if not isinstance(length, int):
        raise Undetermined
    if length > axes:
        raise ShapeError(f"each index has {length} coordinates, but there are {axes} axes", length)
    return length


def indexed_rows(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, Array]:
    """Return `x` with one row for each addressable slice, and the row of each index tuple."""
    xp, split = array_module(x), batch_dims + indices.shape[-1]
    batches = math.prod(x.shape[:batch_dims])
    offsets = xp.arange(batches).repeat(math.prod(indices.shape[batch_dims:-1]))
    for axis, size in enumerate(x.shape[batch_dims:split]):
        offsets = offsets * size + checked_indices(indices[..., axis].ravel(), size)
    return x.reshape(math.prod(x.shape[:split]), math.prod(x.shape[split:])), offsets


@operator
class ReverseSequence(Movement):
    """Reversal of the first `lengths[i]` steps of each sequence `i`. The rest stay."""

    batch_axis: int = 1
    time_axis: int = 0

    def infer(self, x: TensorType, lengths: TensorType) -> TensorType:
        if {self.batch_axis, self.time_axis} != {0, 1}:
            found = f"{self.batch_axis} and {self.time_axis}"
            raise ShapeError(f"batch_axis and time_axis must be 0 and 1 or 1 and 0, not {found}")
        require_rank(x, 2, "the input", or_more=True)
        require_integer(lengths, "sequence_lens")
        require_shape(lengths, [x.shape[self.batch_axis]], "sequence_lens")
        return x

    def eval(self, x: Array, lengths: Array) -> Array:
        require_within(lengths, 0, x.shape[self.time_axis], "the sequence length")
        index = open_grid(x, x.shape[:2])
        steps, ends = index[self.time_axis], lengths.astype(np.int64)[index[self.batch_axis]]
        index[self.time_axis] = np.where(steps < ends, ends - 1 - steps, steps)
        return x[tuple(index)]

    def grad(self, out: Outputs, x: Tensor, lengths: Tensor) -> Tensor:
        return self(out.grad, lengths)
