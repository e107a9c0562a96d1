"""Slice, Split and Concat."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dims import Dim, at_least, ceil_div, maximum, minimum, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import assume_at_least, require_at_least, require_equal
from interp.ir.types import TensorType, Undetermined, show_shape
from interp.ops.gradients import Outputs
from interp.ops.layout.base import Movement
from interp.ops.layout.pad import pad_to
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    checked_axes,
    checked_axis,
    require_integer,
    require_rank,
    same_dtype,
    types_of,
)
from interp.ops.tensor import Tensor, concat
from interp.support.errors import ShapeError

_TO_THE_END = 2**31 - 1
"""The smallest index by which exporters mean "to the end"."""


class Span(NamedTuple):
    start: Dim
    length: Dim
    step: int


def _unslice(x: Tensor, axis: int, span: Span, size: Dim) -> Tensor:
    """Undo a slice: return zeros of `size` along `axis`, with `x` at `span`."""
    start, length, step = span
    if step < 0:
        return _unslice(x, axis, Span(size - 1 - start, length, -step), size).flip(axis)
    if step > 1 and not assume_at_least(1, length):
        spaced = pad_to(x.unsqueeze(axis + 1), axis + 1, 0, step)
        x = spaced.reshape(*x.type.with_dim(axis, length * step).shape)
        x = x.narrow(axis, 0, size - start)
    return pad_to(x, axis, start, size)


def _clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    if not assume_at_least(dim, low):
        dim = maximum(dim, low)
    return dim if assume_at_least(high, dim) else minimum(dim, high)


def _position(index: Dim, size: Dim, low: int, high: Dim) -> Dim | None:
    if not isinstance(size, int) and isinstance(index, int) and abs(index) >= _TO_THE_END:
        return high if index > 0 else minimum(low, high)
    if at_least(-1, index):
        return _clamp(index + size, low, high)
    return _clamp(index, low, high) if assume_at_least(index, 0) else None


def _span(size: Dim, start: Dim | None, stop: Dim | None, step: Dim | None) -> Span | None:
    if step == 0:
        raise ShapeError("a step must not be 0")
    if start is None or stop is None or not isinstance(step, int):
        return None
    last = size if step > 0 else size - 1
    first, end = _position(start, size, 0, last), _position(stop, size, -(step < 0), last)
    if first is None or end is None:
        return None
    length = ceil_div(end - first if step > 0 else first - end, abs(step))
    return Span(first, length if assume_at_least(length, 0) else maximum(length, 0), step)


@operator
class Slice(Movement):
    def spans(
        self,
        x: TensorType,
        starts: TensorType,
        ends: TensorType,
        axes: TensorType | None = None,
        steps: TensorType | None = None,
    ) -> dict[int, Span | None]:
        """Return the span of each sliced axis, or None where only the run can tell."""
        for indices in filter(None, (starts, ends, axes, steps)):
            require_integer(indices, "starts, ends, axes and steps")
        count = len(starts.as_dims())
        chosen = axes.as_ints() if axes else list(range(count))
        if chosen is None:
            return dict.fromkeys(range(x.rank))
        strides = steps.as_dims() if steps else [1] * count
        if not count == len(ends.as_dims()) == len(chosen) == len(strides):
            raise ShapeError("starts, ends, axes and steps must be equally long")
        sliced = checked_axes(chosen, x.rank)
        rows = zip(sliced, starts.as_dims(), ends.as_dims(), strides, strict=True)
        return {axis: _span(x.shape[axis], start, end, step) for axis, start, end, step in rows}

    def infer(
        self,
        x: TensorType,
        starts: TensorType,
        ends: TensorType,
        axes: TensorType | None = None,
        steps: TensorType | None = None,
    ) -> TensorType:
        for axis, span in self.spans(x, starts, ends, axes, steps).items():
            x = x.with_dim(axis, span.length if span else unknown_dim())
        return x

    def eval(self, x: Array, *bounds: Array | None) -> Array:
        index: list[Any] = [slice(None)] * x.ndim
        for axis, span in self.spans(*types_of(x, *bounds)).items():
            assert span
            stop = span.start + span.length * span.step
            index[axis] = slice(span.start, stop if at_least(stop, 0) else None, span.step)
        return x[(*index, ...)]

    def grad(self, out: Outputs, x: Tensor, *bounds: Tensor | None) -> Tensor:
        dx = out.grad
        for axis, span in self.spans(*types_of(x, *bounds)).items():
            if span is None:
                raise Undetermined
            dx = _unslice(dx, axis, span, x.shape[axis])
        return dx

    def simplify(self, x: Tensor, *bounds: Tensor | None) -> Tensor | None:
        spans = self.spans(*types_of(x, *bounds))
        return x if all(span == (0, x.shape[axis], 1) for axis, span in spans.items()) else None


@operator
class Split(Operator):
    """A split along `axis`. Without `sizes` the parts are equal, but for a smaller last one."""

    axis: int = 0
    num_outputs: int | None = None
    outputs: int

    def lengths(self, x: TensorType, sizes: TensorType | None) -> list[Dim]:
        size = x.shape[checked_axis(self.axis, x.rank)]
        if self.num_outputs not in (None, self.outputs):
            raise ShapeError(f"num_outputs is {self.num_outputs}, but there are {self.outputs}")
        if sizes is None or sizes.size == 0:
            part = ceil_div(size, self.outputs)
            lengths = [part] * (self.outputs - 1) + [size - part * (self.outputs - 1)]
            require_at_least(lengths[-1], 0, f"the last of {self.outputs} parts of {size}")
            return lengths
        require_integer(sizes, "split")
        require_equal(sizes.size, self.outputs, "the numbers of sizes and of outputs")
        if sizes.entries is None and sizes.value is None:
            return [unknown_dim() for _ in range(self.outputs)]
        lengths = list(sizes.as_shape())
        if None not in sizes.as_dims():
            require_equal(sum(lengths), size, f"the sum of {show_shape(lengths)} and the axis")
        return lengths

    def infer(self, x: TensorType, sizes: TensorType | None = None) -> list[TensorType]:
        axis = checked_axis(self.axis, x.rank)
        return [x.with_dim(axis, length) for length in self.lengths(x, sizes)]

    def expand(self, x: Tensor, sizes: Tensor | None = None) -> list[Tensor]:
        if sizes is not None and None in sizes.type.as_dims():
            raise Undetermined
        edges = accumulate(self.lengths(*types_of(x, sizes)), initial=0)
        return [x.narrow(self.axis, start, stop) for start, stop in pairwise(edges)]

    def grad(self, out: Outputs, x: Tensor, sizes: Tensor | None = None) -> Tensor:
        return concat(out.grads, self.axis)

    def simplify(self, x: Tensor, sizes: Tensor | None = None) -> list[Tensor] | None:
        """Expand the split of a shape, so that each part is tracked."""
        return None if x.type.symbolic is None else self.expand(x, sizes)

    def track(self, x: TensorType, sizes: TensorType | None = None) -> list[Array]:
        lengths = TensorType(x.dtype, self.lengths(x, sizes)).static_shape
        if x.entries is None or lengths is None:
            raise Undetermined
        return np.split(x.entries, list(accumulate(lengths[:-1])), self.axis)


@operator
class Concat(Movement):
    axis: int
    moved = None

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        axis, dims = checked_axis(self.axis, first.rank), list(first.shape)
        for x in rest:
            require_rank(x, first.rank, "each input")
            what = f"to join {show_shape(first.shape)} and {show_shape(x.shape)}, the other sizes"
            for i, dim in enumerate(x.shape):
                dims[i] = dims[i] + dim if i == axis else require_equal(dims[i], dim, what)
        return TensorType(same_dtype(first, *rest), dims)

    def eval(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def grad(self, out: Outputs, *parts: Tensor) -> list[Tensor]:
        edges = accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [out.grad.narrow(self.axis, start, stop) for start, stop in pairwise(edges)]

    def simplify(self, *parts: Tensor) -> Tensor | None:
        filled = [part for part in parts if part.shape[self.axis] != 0]
        return filled[0] if len(filled) == 1 else None
