"""Graphs as text."""

import itertools
from collections import defaultdict
from textwrap import indent

import numpy as np

from interp.ir.graph import Graph, Value
from interp.ir.types import TensorType

_MAX_SHOWN = 8


def show_graph(graph: Graph) -> str:
    """One line for each node. Small constants are written out, and nameless values numbered."""
    numbers: defaultdict[Value, int] = defaultdict(itertools.count().__next__)

    def use(value: Value | None) -> str:
        if value is None:
            return "_"
        if value.producer is None and value.constant is not None:
            return _show_attribute(value.constant)
        return value.name or f"%{numbers[value]}"

    def define(values: list[Value]) -> str:
        return ", ".join(f"{use(value)}: {value.type}" for value in values)

    lines = []
    for node in graph.nodes:
        settings = [f"{k}={_show_attribute(v)}" for k, v in node.op.set_attributes().items()]
        arguments = ", ".join([*map(use, node.inputs), *settings])
        lines.append(f"{define(node.outputs)} = {node.op.name}({arguments})")
    lines.append(f"return {', '.join(map(use, graph.outputs))}")
    return f"graph({define(graph.inputs)}):\n" + indent("\n".join(lines), "  ")


def _show_attribute(value: object) -> str:
    if isinstance(value, Graph):
        return "\n" + indent(show_graph(value), "    ")
    if isinstance(value, np.ndarray):
        return str(value.tolist() if value.size <= _MAX_SHOWN else TensorType.of(value))
    return str(value)
