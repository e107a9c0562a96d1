"""Explanations of shape errors, which trace the offending sizes to their origins."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from interp.ir.dims import Dim
from interp.ir.dtypes import is_integer
from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.types import TensorType, Type, known_dims, show_shape
from interp.support.errors import ShapeError

_MAX_LISTED = 6
_MAX_SIZES = 8
"""The longest vector of integers that is taken for a shape, and not for data."""


def explain(
    error: ShapeError, node: Node, types: Mapping[Value, Type], inputs: Collection[Value]
) -> ShapeError:
    """Add to `error` the node's name, its operands and the origin of each offending size."""
    tracer = _Tracer(types, inputs)
    lines = [f"{node.label}: {error}."]
    if node.operands:
        lines.append(f"It gets {_listed(map(tracer.show, node.operands), ', ')}.")
    origins = list(tracer.origins(error.dims, node))
    if not origins and any(value.producer for value in node.operands):
        origins = [f"That is computed from {tracer.sources(node)}."]
    return ShapeError("\n  ".join(lines + origins))


def _listed(items: Iterable[str], separator: str) -> str:
    shown = list(items)
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED - 1 :] = [f"{len(shown) - _MAX_LISTED + 1} more"]
    return separator.join(shown)


class _Tracer:
    def __init__(self, types: Mapping[Value, Type], inputs: Collection[Value]) -> None:
        self.types, self.inputs = types, inputs

    def show(self, value: Value) -> str:
        name = f'"{value.name}" ' if value.name else ""
        sizes = self._sizes(value)
        return f"{name}{self._type(value)}" + (f" = {show_shape(sizes)}" if sizes else "")

    def origins(self, dims: Collection[object], node: Node) -> Iterator[str]:
        for dim in dict.fromkeys(dims):
            holder = self._holder(dim, node)
            if holder and (dim not in (0, 1) or self._explains_0_or_1(holder, dims)):
                yield f"{dim} comes from {self._origin(dim, holder)}."

    def sources(self, node: Node) -> str:
        read = {value for each in (*nodes_behind(node.operands), node) for value in each.operands}
        found = (self._describe(value) for value in self.inputs if value in read)
        return _listed(found, " and ") or "constants"

    def _explains_0_or_1(self, holder: Value, dims: Collection[object]) -> bool:
        # A 0 or a 1 is mostly the rule's own, and only by chance also a size of some operand.
        others = [dim for dim in dims if dim not in (0, 1)]
        return holder.constant is None and not any(dim in self._dims(holder) for dim in others)

    def _origin(self, dim: object, value: Value) -> str:
        """Follow `dim` back from `value` for as long as some operand has it."""
        through = ""
        while value.producer and value not in self.inputs:
            through = f"{value.producer.label}, from "
            if not (earlier := self._holder(dim, value.producer)):
                return through + self.sources(value.producer)
            value = earlier
        return ("" if value in self.inputs else through) + self._describe(value)

    def _holder(self, dim: object, node: Node) -> Value | None:
        for read in (self._dims, self._sizes):
            for value in node.operands:
                if dim in read(value):
                    return value
        return None

    def _type(self, value: Value) -> Type:
        return self.types.get(value, value.type)

    def _dims(self, value: Value) -> tuple[Dim, ...]:
        return known_dims(self._type(value))

    def _sizes(self, value: Value) -> list[Dim | None]:
        """Return the contents of a shape-like tensor, if any of them is known."""
        type_ = self._type(value)
        if not (isinstance(type_, TensorType) and is_integer(type_.dtype)):
            return []
        if type_.entries is None or type_.entries.size > _MAX_SIZES or type_.rank > 1:
            return []
        return type_.as_dims() if any(dim is not None for dim in type_.as_dims()) else []

    def _describe(self, value: Value) -> str:
        type_ = self._type(value)
        known = isinstance(type_, TensorType) and type_.dims is not None
        shape = show_shape(self._dims(value)) if known else type_
        if value in self.inputs:
            return f'input "{value.name}" {shape}'
        sizes = self._sizes(value)
        name = f'constant "{value.name}"' if value.name else "a constant"
        return f"{name} = {show_shape(sizes)}" if sizes else f"{name} {shape}"
