"""Making and editing sequences. At run time one is never changed in place."""

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, Array, DType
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
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_integer, require_single, same_dtype
from interp.ops.tensor import Tensor, where
from interp.support.errors import InputError, ShapeError
from interp.support.limits import ARRAY_BYTES, RUN_MEMORY
from interp.support.persistent import PersistentList

_MAX_FOLLOWED = 256
"""An edit keeps the type of each item up to this many, as a chain of edits copies them all."""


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


def _followed_items(sequence: SequenceType) -> tuple[TensorType, ...] | None:
    items = sequence.items
    return items if isinstance(items, tuple) and len(items) <= _MAX_FOLLOWED else None


def _with_item(sequence: Data, x: Data, position: Array | None) -> Data:
    index = _index(len(sequence), position, gaps=True)
    if isinstance(sequence, PersistentList):
        return sequence.inserted(index, x)
    return [*sequence[:index], x, *sequence[index:]]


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
        index, items = _known_index(sequence, position, gaps=True), _followed_items(sequence)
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
        landed = -1 if position is None else where(position < 0, position - 1, position)
        return SequenceErase()(out.grad, landed), SequenceAt()(out.grad, landed)


class Record(SequenceInsert):
    """It takes an item of any kind, and starts a sequence where it is given none."""

    domain = "interp"

    def infer(self, sequence: Type | None, x: Type, position: TensorType | None = None) -> Type:
        return SequenceType(x if sequence is None else join(checked_sequence(sequence).element, x))

    def eval(self, sequence: Data, x: Data, position: Array | None = None) -> Data:
        return _with_item(sequence or [], x, position)

    def expand(self, sequence: Tensor | None, x: Tensor, position: Tensor | None = None) -> Tensor:
        if not isinstance(x.value.type, TensorType):
            raise Undetermined
        return (
            SequenceConstruct()(x) if sequence is None else SequenceInsert()(sequence, x, position)
        )


@operator
class SequenceErase(Operator):
    def infer(self, sequence: Type, position: TensorType | None = None) -> SequenceType:
        sequence = checked_sequence(sequence)
        index, items = _known_index(sequence, position, gaps=False), _followed_items(sequence)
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
