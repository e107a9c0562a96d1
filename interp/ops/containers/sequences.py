"""Operators on sequences. At run time a sequence is never changed in place."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import FLOAT32, INT64, Array, DType
from interp.ir.guards import require_at_least, require_equal
from interp.ir.types import (
    UNKNOWN,
    Data,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    Undetermined,
    join,
    sequence_of,
    show_shape,
)
from interp.ops.control.subgraphs import mapped
from interp.ops.gradients import Outputs
from interp.ops.layout.sizes import Shape
from interp.ops.layout.slicing import Concat
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_shape, same_dtype, scalar_dim
from interp.ops.tensor import Tensor, where
from interp.support.errors import InputError, ShapeError
from interp.support.limits import ARRAY_BYTES, RUN_MEMORY
from interp.support.persistent import PersistentList

_MAX_TRACKED = 256
"""The longest sequence whose item types survive an edit. Each edit copies them all."""
_MAX_PARTS = 4096
"""The most equal parts whose types are tracked one by one."""


def checked_sequence(type_: Type) -> SequenceType:
    if isinstance(type_, OptionalType):
        raise Undetermined
    if not isinstance(type_, SequenceType):
        raise ShapeError(f"needs a sequence, but got {type_}")
    return type_


def _known_index(sequence: SequenceType, position: TensorType | None, *, gaps: bool) -> int | None:
    """Return `_index`, or None if the items or the position are unknown."""
    if position is not None:
        scalar_dim(position, "the position")
    if sequence.items is None or (position is not None and position.value is None):
        return None
    return _index(len(sequence.items), position.value if position else None, gaps=gaps)


def _tracked_items(sequence: SequenceType) -> tuple[TensorType, ...] | None:
    items = sequence.items
    return items if isinstance(items, tuple) and len(items) <= _MAX_TRACKED else None


def _with_item(sequence: Data, x: Data, position: Array | None) -> Data:
    index = _index(len(sequence), position, gaps=True)
    if isinstance(sequence, PersistentList):
        return sequence.inserted(index, x)
    return [*sequence[:index], x, *sequence[index:]]


def _index(length: int, position: Array | None, *, gaps: bool) -> int:
    """Return the index of an item, or with `gaps` of an insertion point; by default the last."""
    last = length if gaps else length - 1
    index = last if position is None else int(position.item())
    if not -length <= index <= last:
        raise InputError(f"the position {index} is outside a sequence of {length} items")
    return index + length if index < 0 else index


@operator
class SequenceEmpty(Operator):
    dtype: DType = FLOAT32

    def infer(self) -> SequenceType:
        return SequenceType(TensorType(self.dtype, None), ())

    def eval(self) -> list[Array]:
        return []


@operator
class SequenceConstruct(Operator):
    def infer(self, first: TensorType, *rest: TensorType) -> SequenceType:
        same_dtype(first, *rest)
        return sequence_of((first, *rest))

    def eval(self, *items: Array) -> list[Array]:
        return list(items)

    def grad(self, out: Outputs, *items: Tensor) -> list[Tensor]:
        return [SequenceAt()(out.grad, index) for index in range(len(items))]


@operator
class SequenceLength(Operator):
    piecewise_constant = True

    def infer(self, sequence: Type) -> TensorType:
        checked_sequence(sequence)
        return TensorType(INT64, ())

    def eval(self, sequence: Data) -> Array:
        return np.array(len(sequence), INT64)

    def track(self, sequence: SequenceType) -> Array | None:
        return None if sequence.items is None else np.array(len(sequence.items), object)


@operator
class SequenceAt(Operator):
    def infer(self, sequence: Type, position: TensorType) -> Type:
        sequence = checked_sequence(sequence)
        index = _known_index(sequence, position, gaps=False)
        return sequence.items[index] if sequence.items and index is not None else sequence.element

    def eval(self, sequence: Data, position: Array) -> Data:
        return sequence[_index(len(sequence), position, gaps=False)]

    def grad(self, out: Outputs, sequence: Tensor, position: Tensor) -> Tensor:
        others = SequenceErase()(sequence.zeros_like(), position)
        return _inserted(others, out.grad, _from_start(position, sequence))


@operator
class SequenceInsert(Operator):
    def infer(self, sequence: Type, x: TensorType, position: TensorType | None = None) -> Type:
        sequence = checked_sequence(sequence)
        if isinstance(sequence.element, TensorType):
            same_dtype(sequence.element, x)
        index, items = _known_index(sequence, position, gaps=True), _tracked_items(sequence)
        if items is not None and (index is not None or set(items) <= {x}):
            return sequence_of((*items[: index or 0], x, *items[index or 0 :]))
        unknown = sequence.element == UNKNOWN
        return SequenceType(x.with_shape(None) if unknown else join(sequence.element, x))

    def eval(self, sequence: Data, x: Array, position: Array | None = None) -> Data:
        longer = _with_item(sequence, x, position)
        if isinstance(longer, PersistentList):
            RUN_MEMORY.require(longer.total_bytes + ARRAY_BYTES * len(longer))
        return longer

    def grad(
        self, out: Outputs, sequence: Tensor | None, x: Tensor, position: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        index = -1 if position is None else where(position < 0, position - 1, position)
        return SequenceErase()(out.grad, index), SequenceAt()(out.grad, index)


class Record(SequenceInsert):
    """SequenceInsert for a loop's tape: it takes any kind of item, and None for an empty tape."""

    domain = "interp"

    def infer(self, sequence: Type | None, x: Type, position: TensorType | None = None) -> Type:
        return SequenceType(x if sequence is None else join(checked_sequence(sequence).element, x))

    def eval(self, sequence: Data, x: Data, position: Array | None = None) -> Data:
        return _with_item(sequence or [], x, position)

    def expand(self, sequence: Tensor | None, x: Tensor, position: Tensor | None = None) -> Tensor:
        if not isinstance(x.value.type, TensorType):
            raise Undetermined
        if sequence is None:
            return SequenceConstruct()(x)
        return SequenceInsert()(sequence, x, position)


@operator
class SequenceErase(Operator):
    def infer(self, sequence: Type, position: TensorType | None = None) -> SequenceType:
        sequence = checked_sequence(sequence)
        index, items = _known_index(sequence, position, gaps=False), _tracked_items(sequence)
        if not items or (index is None and len(set(items)) > 1):
            return SequenceType(sequence.element)
        kept = [item for i, item in enumerate(items) if i != (index or 0)]
        return sequence_of(kept) if kept else SequenceType(sequence.element, ())

    def eval(self, sequence: Data, position: Array | None = None) -> Data:
        index = _index(len(sequence), position, gaps=False)
        if isinstance(sequence, PersistentList):
            return sequence.erased(index)
        return [*sequence[:index], *sequence[index + 1 :]]

    def grad(self, out: Outputs, sequence: Tensor, position: Tensor | None = None) -> Tensor:
        erased = SequenceAt()(sequence, -1 if position is None else position)
        gap = None if position is None else _from_start(position, sequence)
        return _inserted(out.grad, erased.zeros_like(), gap)


def _inserted(sequence: Tensor, x: Tensor, position: Tensor | None) -> Tensor:
    insert = SequenceInsert() if isinstance(x.value.type, TensorType) else Record()
    return insert(sequence, x, position)


def _from_start(position: Tensor, sequence: Tensor) -> Tensor:
    return position.astype(INT64) % SequenceLength()(sequence)


@operator
class SplitToSequence(Operator):
    """A split into parts of the length or lengths `split`. With it, `keepdims` is ignored."""

    axis: int = 0
    keepdims: bool = True

    def infer(self, x: TensorType, split: TensorType | None = None) -> SequenceType:
        axis = checked_axis(self.axis, x.rank)
        size = x.shape[axis]
        if split is None:
            part = x.with_dim(axis, 1) if self.keepdims else x.without_axis(axis)
            if isinstance(size, int) and size <= _MAX_PARTS:
                return SequenceType(part, (part,) * size)
            return SequenceType(part)
        if lengths := _lengths(size, split, limit=_MAX_PARTS):
            return sequence_of(x.with_dim(axis, length) for length in lengths)
        return SequenceType(x.with_dim(axis, unknown_dim()), None if lengths is None else ())

    def eval(self, x: Array, split: Array | None = None) -> list[Array]:
        axis = self.axis % x.ndim
        before: tuple[Any, ...] = (slice(None),) * axis
        if split is None or split.ndim == 0:  # An empty tensor may have any number of parts.
            count = x.shape[axis] // (1 if split is None else int(split))
            RUN_MEMORY.require(ARRAY_BYTES * count)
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


def _lengths(size: Dim, split: TensorType, limit: float = math.inf) -> list[Dim] | None:
    """Return each part's length; None if only the run can tell, or for over `limit` equal parts."""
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
    return lengths * whole + [rest] * bool(rest) if whole <= limit else None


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
