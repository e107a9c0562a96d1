"""From a tensor to a sequence of its parts, and back."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import require_at_least, require_equal
from interp.ir.types import SequenceType, TensorType, Type, Undetermined, sequence_of, show_shape
from interp.ops.containers.sequences import checked_sequence
from interp.ops.control.subgraphs import mapped
from interp.ops.gradients import Outputs
from interp.ops.layout.sizes import Shape
from interp.ops.layout.slicing import Concat
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_shape, same_dtype
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError
from interp.support.limits import ARRAY_BYTES, RUN_MEMORY

_MAX_FOLLOWED = 4096
"""Equal parts are followed one by one up to this many."""


@operator
class SplitToSequence(Operator):
    """`split` is the length of every part, or lists each. Only without it does `keepdims` count."""

    axis: int = 0
    keepdims: bool = True

    def infer(self, x: TensorType, split: TensorType | None = None) -> SequenceType:
        axis = checked_axis(self.axis, x.rank)
        size = x.shape[axis]
        if split is None:
            part = x.with_dim(axis, 1) if self.keepdims else x.without_axis(axis)
            if isinstance(size, int) and size <= _MAX_FOLLOWED:
                return SequenceType(part, (part,) * size)
            return SequenceType(part)
        if lengths := _lengths(size, split, most=_MAX_FOLLOWED):
            return sequence_of(x.with_dim(axis, length) for length in lengths)
        return SequenceType(x.with_dim(axis, unknown_dim()), None if lengths is None else ())

    def eval(self, x: Array, split: Array | None = None) -> list[Array]:
        axis = self.axis % x.ndim
        before: tuple[Any, ...] = (slice(None),) * axis
        if split is None or split.ndim == 0:  # An empty tensor may have any number of parts.
            RUN_MEMORY.require(
                ARRAY_BYTES * (x.shape[axis] // (1 if split is None else int(split)))
            )
        if split is None and not self.keepdims:
            return [x[(*before, index, ...)] for index in range(x.shape[axis])]
        lengths = _lengths(x.shape[axis], TensorType.of(np.array(1) if split is None else split))
        edges = accumulate(lengths or (), initial=0)
        return [x[(*before, slice(start, stop))] for start, stop in pairwise(edges)]

    def grad(self, out: Outputs, x: Tensor, split: Tensor | None = None) -> Tensor | None:
        if x.shape[self.axis] == 0:
            return None
        stacks = split is None and not self.keepdims
        return ConcatFromSequence(axis=self.axis, new_axis=stacks)(out.grad).reshape(*x.shape)


def _lengths(size: Dim, split: TensorType, most: float = math.inf) -> list[Dim] | None:
    """The length of each part; None if only the run can tell, or for over `most` equal parts."""
    require_integer(split, "split")
    if split.rank > 1:
        raise ShapeError(f"split must have rank 0 or 1, but has shape {show_shape(split.shape)}")
    if split.value is None and (split.entries is None or None in split.as_dims()):
        return None
    lengths = list(split.as_shape())
    for length in lengths:
        require_at_least(length, 1 - split.rank, "the length of a part")
    if split.rank == 1:
        require_equal(sum(lengths), size, f"the sum of {show_shape(lengths)} and the axis")
        return lengths
    if not (isinstance(size, int) and isinstance(lengths[0], int)):
        return None
    whole, rest = divmod(size, lengths[0])
    return lengths * whole + [rest] * bool(rest) if whole <= most else None


@operator
class ConcatFromSequence(Operator):
    axis: int
    new_axis: bool = False

    def infer(self, sequence: Type) -> TensorType:
        sequence = checked_sequence(sequence)
        if sequence.items == ():
            raise ShapeError("the sequence must not be empty")
        if sequence.items and not self.new_axis:
            return Concat(axis=self.axis).infer(*sequence.items)
        if sequence.items:
            return self._stacked(*sequence.items)
        if not isinstance(element := sequence.element, TensorType):
            raise Undetermined
        if element.dims is None:
            return element
        axis = checked_axis(self.axis, element.rank + self.new_axis)
        after = element.shape[axis + (not self.new_axis) :]
        return element.with_shape((*element.shape[:axis], unknown_dim(), *after))

    def _stacked(self, first: TensorType, *rest: TensorType) -> TensorType:
        axis, shape = checked_axis(self.axis, first.rank + 1), first.shape
        for item in dict.fromkeys(rest):
            shape = require_shape(item, shape, "each item")
        return TensorType(same_dtype(first, *rest), (*shape[:axis], 1 + len(rest), *shape[axis:]))

    def eval(self, sequence: Iterable[Array]) -> Array:
        return (np.stack if self.new_axis else np.concatenate)(list(sequence), self.axis)

    def grad(self, out: Outputs, sequence: Tensor) -> Tensor:
        axis = self.axis % out.grad.rank
        if self.new_axis:
            return SplitToSequence(axis=axis, keepdims=False)(out.grad)
        if items := checked_sequence(sequence.value.type).items:
            return SplitToSequence(axis=axis)(out.grad, [item.shape[axis] for item in items])
        lengths = ConcatFromSequence(axis=0)(mapped(Shape(start=axis, end=axis + 1), sequence))
        return SplitToSequence(axis=axis)(out.grad, lengths)
