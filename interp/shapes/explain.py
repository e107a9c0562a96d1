"""Where the sizes in a shape error came from."""

from collections.abc import Collection, Mapping

from interp.ir.errors import ShapeError
from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.types import TensorType, Type, show_shape

_MAX_INPUTS = 3


def explain(
    error: ShapeError, node: Node, types: Mapping[Value, Type], inputs: Collection[Value]
) -> ShapeError:
    """`error`, with the node's name, its operands and the origin of each offending size."""
    tracer = _Tracer(types, inputs)
    lines = [f"{node.label}: {error}.", f"It gets {', '.join(map(tracer.show, node.operands))}."]
    lines += filter(None, (tracer.origin(dim, node) for dim in dict.fromkeys(error.dims)))
    return ShapeError("\n  ".join(lines))


class _Tracer:
    def __init__(self, types: Mapping[Value, Type], inputs: Collection[Value]) -> None:
        self.types, self.inputs = types, inputs

    def show(self, value: Value) -> str:
        type_ = self.types.get(value, value.type)
        return f'"{value.name}" {type_}' if value.name else str(type_)

    def origin(self, dim: object, node: Node) -> str | None:
        """Follow `dim` back for as long as some operand has it."""
        value = None
        holders = self._holders(dim, node)
        while holders:
            value = holders[0]
            holders = self._holders(dim, value.producer) if value.producer else []
        if value is None:
            return self._sources(dim, node)
        if value.producer is None:
            return f"{dim} comes from {self._describe(value)}."
        return self._sources(dim, value.producer, f"{value.producer.label}, from ")

    def _holders(self, dim: object, node: Node) -> list[Value]:
        types = {value: self.types.get(value, value.type) for value in node.operands}
        return [v for v, t in types.items() if isinstance(t, TensorType) and dim in (t.dims or ())]

    def _sources(self, dim: object, node: Node, through: str = "") -> str | None:
        read = {value for each in (*nodes_behind(node.operands), node) for value in each.operands}
        sources = [self._describe(value) for value in self.inputs if value in read]
        if not through and (not sources or dim in (0, 1)):
            return None
        return f"{dim} comes from {through}{' and '.join(sources[:_MAX_INPUTS]) or 'constants'}."

    def _describe(self, value: Value) -> str:
        type_ = self.types.get(value, value.type)
        shape = show_shape(type_.dims or ()) if isinstance(type_, TensorType) else type_
        return f'{"input" if value in self.inputs else "constant"} "{value.name}" {shape}'
