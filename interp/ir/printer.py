"""Graphs as text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from interp.ir.dtypes import dtype_name
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import UNKNOWN, TensorType, Type
from interp.support.printable import one_line

_MAX_SHOWN = 8


def show_graph(
    graph: Graph, types: Mapping[Value, Type] | None = None, input_names: Sequence[str] = ()
) -> str:
    """Format a graph, one node to a line, with the user's nodes that it stands for as a comment.

    Small constants are written out, and nameless values numbered.
    """
    names = {value: name for value, name in zip(graph.inputs, input_names, strict=False) if name}
    printer = _Printer(types or {}, names)
    return "\n".join(map(one_line, printer.lines("graph", graph)))


def show_attribute(value: object) -> str:
    if isinstance(value, np.ndarray):
        return _elements(value.tolist()) if value.size <= _MAX_SHOWN else str(TensorType.of(value))
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, tuple | list) and len(value) > 2 * _MAX_SHOWN:
        return f"({', '.join(map(str, value[:_MAX_SHOWN]))}, ... {len(value):,} in all)"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _elements(item: object) -> str:
    """Format nested lists, with floats cut to the 7 digits that a float32 has."""
    if isinstance(item, list):
        return f"[{', '.join(map(_elements, item))}]"
    return repr(float(f"{item:.7g}") if isinstance(item, float) else item)


class _Printer:
    def __init__(self, types: Mapping[Value, Type], names: dict[Value, str]) -> None:
        self._types, self._names = types, names
        self._numbers = itertools.count()

    def lines(self, title: str, graph: Graph) -> Iterator[str]:
        yield f"{title}({self._define(graph.inputs)}):"
        for node in graph.nodes:
            yield from (f"  {line}" for line in self._node(node))
        yield f"  return {', '.join(map(self._use, graph.outputs))}"

    def _node(self, node: Node) -> Iterator[str]:
        attributes = node.op.set_attributes()
        bodies = {key: value for key, value in attributes.items() if isinstance(value, Graph)}
        settings = [f"{k}={show_attribute(v)}" for k, v in attributes.items() if k not in bodies]
        arguments = ", ".join([*map(self._use, node.inputs), *settings])
        origin = f"  # {node.label}" if node.name or node.origins else ""
        yield f"{self._define(node.outputs)} = {node.op.name}({arguments}){origin}"
        for key, body in bodies.items():
            yield from (f"  {line}" for line in self.lines(key, body))

    def _define(self, values: list[Value]) -> str:
        typed = ((self._use(value), self._types.get(value, value.type)) for value in values)
        return ", ".join(name if type_ == UNKNOWN else f"{name}: {type_}" for name, type_ in typed)

    def _use(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if value.producer is None and (array := value.constant) is not None:
            named = value.name and array.size > _MAX_SHOWN
            return f"{value.name}: {value.type}" if named else show_attribute(array)
        if value not in self._names:
            self._names[value] = value.name or f"%{next(self._numbers)}"
        return self._names[value]
