"""The variables in sight, and the graph that nodes are added to."""

from __future__ import annotations

from dataclasses import dataclass, field

from interp.ir.errors import ModelError
from interp.ir.graph import Node, Value
from interp.ir.types import without_contents


@dataclass
class Scope:
    parent: Scope | None = None
    values: dict[str, Value | None] = field(default_factory=dict)
    """None marks a side output that its translation does not compute."""
    nodes: list[Node] = field(default_factory=list)
    captured: dict[Value, Value] = field(default_factory=dict)
    """The stand-in of each value that a subgraph reads from the graph around it."""

    def has(self, name: str) -> bool:
        if name in self.values:
            return self.values[name] is not None
        return self.parent is not None and self.parent.has(name)

    def find(self, name: str) -> Value:
        if value := self.values.get(name):
            return value
        if name in self.values:
            raise ModelError(f'reads "{name}", a side output that only training computes')
        if self.parent is None:
            raise ModelError(f'reads "{name}", which nothing defines')
        return self.capture(self.parent.find(name))

    def capture(self, outer: Value) -> Value:
        """Subgraphs share constants with the graph around them, and are handed all else."""
        if outer.constant is not None and outer.producer is None:
            return outer
        return self.captured.setdefault(outer, Value(outer.name, without_contents(outer.type)))
