"""What the passes return: a fused segment for lowering, and the remainder of the graph."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from interp.ir.dims import Dim
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Type
from interp.passes.editing import labels_of

Kind: TypeAlias = Literal["plain", "elementwise", "anchor"]
Rule: TypeAlias = Any
"""A backend's lowering rule for a node, or None. The passes read only its `kind`."""


class Prologue(NamedTuple):
    """A LeakyRelu before a convolution, which a kernel may apply as it reads `input`."""

    input: Value
    slope: float
    labels: tuple[str, ...]


class ConcatPart(NamedTuple):
    """The Concat that an image may be written straight into, and its first channel there."""

    whole: Value
    start: Dim


@dataclass(eq=False)
class Group:
    """The nodes of one step. Only the last has its result stored."""

    members: list[tuple[Node, Rule]] = field(default_factory=list)
    """Each node with its rule, the last node first."""
    operands: set[Value] = field(default_factory=set)
    anchor: Node | None = None
    """The GEMM, convolution or pool, if any, whose epilogue the other nodes are."""
    prologue: Prologue | None = None

    @property
    def result(self) -> Value:
        return self.members[0][0].outputs[0]

    @property
    def labels(self) -> tuple[str, ...]:
        return labels_of(node for node, _ in reversed(self.members))


@dataclass(eq=False)
class FusedGraph(Graph):
    groups: list[Group]
    concat_parts: dict[Value, ConcatPart]


class Remainder(NamedTuple):
    """What a segment leaves to do, in terms of the graph as loaded, so it can be planned afresh."""

    results: list[Value]
    """The values that the segment's outputs stand for."""
    breaks: list[Node]
    bodies: dict[Graph, Graph]
    """The graph to plan for each subgraph of the breaks."""
    rest: Graph
    """The nodes that wait for a break."""
    types: dict[Value, Type]
    """What is known of the inputs of the breaks and of the rest."""
