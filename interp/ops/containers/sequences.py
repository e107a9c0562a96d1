"""Making and editing sequences. At run time one is a list, which is never changed in place."""

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, Array, DType
from interp.ir.errors import InputError, ShapeError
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
)
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_integer, require_single, same_dtype


def checked_sequence(type_: Type) -> SequenceType:
    if isinstance(type_, OptionalType):
        raise Undetermined
    if not isinstance(type_, SequenceType):
        raise ShapeError(f"needs a sequence, but got {type_}")
    return type_


def _known_index(sequence: SequenceType, position: TensorType | None, *, gaps: bool) -> int | None:
    """`_index`, or None if the items or the position are not known."""
    if position is not None:
        require_integer(position, "the position")
        require_single(position, "the position")
    if sequence.items is None or (position is not None and position.value is None):
        return None
    return _index(len(sequence.items), position.value if position else None, gaps=gaps)


def _index(length: int, position: Array | None, *, gaps: bool) -> int:
    """The position of an item, or of one of the `gaps` around items. By default it is the last."""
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


@operator
class SequenceLength(Operator):
    def infer(self, sequence: Type) -> TensorType:
        checked_sequence(sequence)
        return TensorType(INT64, ())

    def eval(self, sequence: list[Data]) -> Array:
        return np.array(len(sequence), INT64)

    def track(self, sequence: SequenceType) -> Array | None:
        return None if sequence.items is None else np.array(len(sequence.items), object)


@operator
class SequenceAt(Operator):
    def infer(self, sequence: Type, position: TensorType) -> Type:
        sequence = checked_sequence(sequence)
        index = _known_index(sequence, position, gaps=False)
        return sequence.items[index] if sequence.items and index is not None else sequence.element

    def eval(self, sequence: list[Data], position: Array) -> Data:
        return sequence[_index(len(sequence), position, gaps=False)]


@operator
class SequenceInsert(Operator):
    def infer(self, sequence: Type, x: TensorType, position: TensorType | None = None) -> Type:
        sequence = checked_sequence(sequence)
        if isinstance(sequence.element, TensorType):
            same_dtype(sequence.element, x)
        index, items = _known_index(sequence, position, gaps=True), sequence.items
        if items is not None and (index is not None or set(items) <= {x}):
            return sequence_of((*items[: index or 0], x, *items[index or 0 :]))
        unknown = sequence.element == UNKNOWN
        return SequenceType(x.with_shape(None) if unknown else join(sequence.element, x))

    def eval(self, sequence: list[Array], x: Array, position: Array | None = None) -> list[Array]:
        index = _index(len(sequence), position, gaps=True)
        return [*sequence[:index], x, *sequence[index:]]


@operator
class SequenceErase(Operator):
    def infer(self, sequence: Type, position: TensorType | None = None) -> SequenceType:
        sequence = checked_sequence(sequence)
        index, items = _known_index(sequence, position, gaps=False), sequence.items
        if not items or (index is None and len(set(items)) > 1):
            return SequenceType(sequence.element)
        kept = [item for i, item in enumerate(items) if i != (index or 0)]
        return sequence_of(kept) if kept else SequenceType(sequence.element, ())

    def eval(self, sequence: list[Data], position: Array | None = None) -> list[Data]:
        index = _index(len(sequence), position, gaps=False)
        return [*sequence[:index], *sequence[index + 1 :]]
