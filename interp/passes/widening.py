"""Simplifying for a device whose kernels compute floats of 16 bits in float32.

A result still has its narrow type, as a Cast of the float32 that was computed. The next operator
reads that float32, so the Cast is dead unless the graph's edge or a definition needs it.
"""

from dataclasses import dataclass, field

import numpy as np

from interp.ir.dtypes import FLOAT32, DType, is_narrow_float
from interp.ir.errors import Error
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType, Type
from interp.ops.elementwise.cast import Cast
from interp.ops.operator import Operator
from interp.ops.semantics import infer_contents, infer_types
from interp.passes.simplify import Simplifier, is_fully_known


@dataclass
class WideningSimplifier(Simplifier):
    _unrounded: dict[Value, Value] = field(default_factory=dict)
    """What narrow results were computed as. A model's own Cast has no entry, so it does round."""
    _widened: dict[Value, Value] = field(default_factory=dict)

    def _add(
        self, op: Operator, inputs: list[Value | None], types: list[Type], labels: tuple[str, ...]
    ) -> list[Value]:
        halves = [value for value in inputs if value and _is_half(value.type)]
        if not halves or all(map(is_fully_known, types)):
            return super()._add(op, inputs, types, labels)
        if isinstance(op, Cast) and op.to == FLOAT32:
            return [self._wide(halves[0], labels)]
        if self._is_better_wide(op, inputs, types, halves):
            operands = [self._wide(value, labels) if value in halves else value for value in inputs]
            results = super()._add(op, operands, [*map(_wide_type, types)], labels)
            return [self._narrow(*pair, labels) for pair in zip(results, types, strict=True)]
        results = super()._add(op, inputs, types, labels)
        for result in results:
            if result not in inputs and inputs[0] is halves[0]:
                self._note_last_rounding(result, halves[0].tensor.dtype, labels)
        return results

    def _is_better_wide(
        self, op: Operator, inputs: list[Value | None], types: list[Type], halves: list[Value]
    ) -> bool:
        """An operator that only moves elements takes them in the form that they are in."""
        if isinstance(op, Cast) or op.is_random or not self._keeps_wide(op, inputs, types):
            return False
        computed = [value in self._unrounded for value in halves if value.constant is None]
        narrow = Node(op, inputs, [Value(type=type_) for type_ in types])
        return (any(computed) and all(computed)) or not self.keeps(narrow)

    def _keeps_wide(self, op: Operator, inputs: list[Value | None], types: list[Type]) -> bool:
        """An attribute may name the narrow type, and then there is no such node."""
        wide = [value and self._stand_in(value) for value in inputs]
        expected = [*map(_wide_type, types)]
        try:
            found = infer_types(op, [value.type if value else None for value in wide]) or []
        except Error:
            return False
        is_alike = [*map(_dtype, found[: len(types)])] == [*map(_dtype, expected)]
        return is_alike and self.keeps(Node(op, wide, [Value(type=type_) for type_ in expected]))

    def _stand_in(self, value: Value) -> Value:
        """Weights are not converted only to ask about them."""
        if value.constant is not None and _is_half(value.type):
            return Value.of(np.broadcast_to(FLOAT32.type(1), value.constant.shape))
        return Value(type=_wide_type(value.type)) if _is_half(value.type) else value

    def _wide(self, value: Value, labels: tuple[str, ...]) -> Value:
        if value not in self._unrounded and value not in self._widened:
            self._widened[value] = self._cast(value, FLOAT32, labels)
        return self._unrounded.get(value) or self._widened[value]

    def _narrow(self, result: Value, wanted: Type, labels: tuple[str, ...]) -> Value:
        if not (isinstance(wanted, TensorType) and _is_half(wanted)):
            return result
        narrow = self._cast(result, wanted.dtype, labels)
        self._unrounded[narrow] = result
        return narrow

    def _cast(self, value: Value, dtype: DType, labels: tuple[str, ...]) -> Value:
        op, type_ = Cast(to=dtype), TensorType(dtype, value.tensor.dims)
        types = infer_contents(op, [value.type], [type_], fold=True)
        return super()._add(op, [value], types, labels)[0]

    def _note_last_rounding(self, result: Value, dtype: DType, labels: tuple[str, ...]) -> None:
        """An expansion that widens its operand ends by rounding to that operand's dtype.

        A Cast with other labels is the model's own, to which nodes that cancel out lead back.
        """
        node = result.producer
        if node and node.origins == labels and isinstance(node.op, Cast) and node.op.to == dtype:
            (source,) = node.operands
            if source.tensor.dtype == FLOAT32:
                self._unrounded[result] = source


def _dtype(type_: Type) -> DType | None:
    return type_.dtype if isinstance(type_, TensorType) else None


def _is_half(type_: Type) -> bool:
    dtype = _dtype(type_)
    return dtype is not None and dtype.itemsize == 2 and is_narrow_float(dtype)


def _wide_type(type_: Type) -> Type:
    is_half = isinstance(type_, TensorType) and _is_half(type_)
    return TensorType(FLOAT32, type_.dims) if isinstance(type_, TensorType) and is_half else type_
