"""What operators with subgraphs share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from interp.ir.dims import Dim, is_data_dependent, symbols_of, unknown_dim
from interp.ir.dtypes import BOOL, DType, dtype_name
from interp.ir.graph import Graph
from interp.ir.types import (
    Data,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    bound_symbols,
    type_of,
)
from interp.ops.operator import Operator
from interp.ops.rules import require_dtype, require_single
from interp.support.errors import InputError, ModelError, ShapeError

_Item = TypeVar("_Item")

BODY_ERRORS = (ShapeError, InputError)
"""The errors of a subgraph that cannot run on given types. They matter only if it is run."""


class Control(Operator):
    captured: int = 0

    def split_captured(self, inputs: Sequence[_Item]) -> tuple[list[_Item], list[_Item]]:
        """Split inputs into those that the file lists and those captured from the outer scope."""
        count = len(inputs) - self.captured
        return list(inputs[:count]), list(inputs[count:])

    def require_body_inputs(self, body: Graph, count: int) -> None:
        if (own := len(body.inputs) - self.captured) != count:
            raise ModelError(f"hands {count} inputs to a subgraph that takes {own}")


class OuterScope:
    """The sizes bound in a subgraph's outer scope. All others may change each time that it runs."""

    def __init__(self, inputs: Sequence[Type | None]) -> None:
        self._bound = frozenset().union(*map(bound_symbols, inputs))

    def view(self, type_: Type, stand_in: Callable[[], Dim] = unknown_dim) -> Type:
        """Return `type_` without contents, with a `stand_in` for each size bound only inside."""
        if isinstance(type_, TensorType):
            dims = type_.dims and [d if self.binds(d) else stand_in() for d in type_.dims]
            return type_.with_shape(dims)
        if isinstance(type_, SequenceType):
            kept = all(self.binds(d) for item in type_.items or () for d in item.dims or ())
            return SequenceType(self.view(type_.element, stand_in), type_.items if kept else None)
        if isinstance(type_, OptionalType):
            return OptionalType(self.view(type_.element, stand_in))
        return type_

    def are_equivalent(self, a: Type, b: Type) -> bool:
        return self.view(a, lambda: -1) == self.view(b, lambda: -1)

    def can_track(self, type_: Type) -> bool:
        """Return whether this is a small integer tensor whose contents mean the same outside."""
        entries = type_.entries if isinstance(type_, TensorType) else None
        return entries is not None and all(d is None or self.binds(d) for d in entries.flat)

    def binds(self, dim: Dim) -> bool:
        return not any(map(is_data_dependent, symbols_of([dim]) - self._bound))


def known_element(type_: Type, dtype: DType, name: str) -> Dim | None:
    """Return the value of a condition or trip count, or None if only the run can tell."""
    if isinstance(type_, SequenceType):
        raise ShapeError(f"{name} must be a tensor, but is a {type_}")
    if not isinstance(type_, TensorType):
        return None
    require_dtype(type_, dtype, name)
    if type_.dims is not None:
        require_single(type_, name)
    return None if type_.entries is None else type_.as_dims()[0]


def known_truth(condition: Type) -> bool | None:
    element = known_element(condition, BOOL, "the condition")
    return bool(element) if isinstance(element, int) else None


def element_of(data: Data, dtype: DType, name: str) -> int:
    """Check a condition or trip count at run time, and return its value."""
    if getattr(data, "size", None) != 1 or data.dtype != dtype:
        raise ShapeError(f"{name} must be a single {dtype_name(dtype)}, but is {type_of(data)}")
    return int(np.ravel(data)[0])


def truth_of(condition: Data) -> bool:
    return bool(element_of(condition, BOOL, "the condition"))
