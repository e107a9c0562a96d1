"""The visible variables, and the graph that nodes are added to."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from interp.formats.source import LodOrigin
from interp.ir.dims import symbol
from interp.ir.dtypes import INT64
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType, without_contents
from interp.support.errors import ModelError

from .program import Forward


@dataclass
class Scope:
    parent: Scope | None = None
    values: dict[str, Value | None] = field(default_factory=dict)
    """Each variable's value. None marks a side output that is not computed."""
    nodes: list[Node] = field(default_factory=list)
    captured: dict[Value, Value] = field(default_factory=dict)
    """The placeholder for each value that a subgraph reads from the graph around it."""
    lods: dict[Value, LodOrigin | None] = field(default_factory=dict)
    offsets: dict[LodOrigin, Value] = field(default_factory=dict)
    """In the outermost scope, the inputs that carry offsets to the operators that read them."""
    history: defaultdict[str, list[Forward]] = field(default_factory=lambda: defaultdict(list))
    """The operations so far, by their type."""

    def has(self, name: str) -> bool:
        if name in self.values:
            return self.values[name] is not None
        return self.parent is not None and self.parent.has(name)

    def find(self, name: str) -> Value:
        if value := self.values.get(name):
            return value
        if name in self.values:
            raise ModelError(f'reads "{name}", a side output that interp does not compute')
        if self.parent is None:
            raise ModelError(f'reads "{name}", which nothing defines')
        return self._capture(self.parent.find(name))

    def last_level(self, origin: LodOrigin) -> Value:
        if self.parent:
            return self._capture(self.parent.last_level(origin))
        name = f"{origin.input}@LOD{origin.dropped or ''}"
        type_ = TensorType(INT64, [symbol(f"{name}_0")])
        return self.offsets.setdefault(origin, Value(name, type_))

    def _capture(self, outer: Value) -> Value:
        assert self.parent
        if outer.constant is not None and outer.producer is None:
            return outer
        inner = self.captured.setdefault(outer, Value(outer.name, without_contents(outer.type)))
        self.lods[inner] = self.parent.lods.get(outer)
        return inner
