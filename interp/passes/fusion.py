"""Fusion: which nodes share a step, and which results are never stored or never copied.

A *group* is some elementwise nodes of one shape, with at most one *anchor*, such as a GEMM, a
convolution or a pool. The others become the anchor's epilogue.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias

from interp.ir.dims import Dim
from interp.ir.graph import Graph, Node, Value
from interp.ops.elementwise.logic import Less, Where
from interp.ops.layout.slicing import Concat
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.passes.journal import note_fusion
from interp.passes.patterns import Number, Op, Var, matches

Kind: TypeAlias = Literal["plain", "elementwise", "anchor"]
Rule: TypeAlias = Any
"""A backend's rule for a node, or None. Fusion reads only its `kind`."""

_X, _SLOPE = Var(), Number()
_LEAKY_RELU = Op(Where, Op(Less, _X, 0), _X * _SLOPE, _X)
_ONE_STEP = "one step"
_MAX_NODES = 32
_MAX_OPERANDS = 16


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
    prologue: Prologue | None = None

    @property
    def result(self) -> Value:
        return self.members[0][0].outputs[0]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x for node, _ in reversed(self.members) for x in node.labels))

    @property
    def is_open(self) -> bool:
        """Whether its last node is elementwise, and so can take others in."""
        _, rule = self.members[0]
        return rule is not None and rule.kind == "elementwise"

    def objection(self, node: Node, rule: Rule, users: list[Node]) -> str | None:
        """Return why a node that is elementwise or an anchor cannot join, if it cannot."""
        if self.anchor and (self.anchor in users or rule.kind == "anchor"):
            return "the step has a product, convolution or pool already"
        if node.outputs[0].tensor.shape != self.result.tensor.shape:
            return "its result is broadcast to a larger shape"
        if (
            len(self.members) >= _MAX_NODES
            or len(self.operands) + len(node.operands) > _MAX_OPERANDS
        ):
            return "the step has as many nodes as one can take"
        return None

    def add(self, node: Node, rule: Rule) -> None:
        self.members.append((node, rule))
        self.operands = self.operands.difference(node.outputs).union(node.operands)
        if rule and rule.kind == "anchor":
            self.anchor = node


@dataclass(eq=False)
class FusedGraph(Graph):
    """A graph, and all that fusion has decided of it."""

    groups: list[Group]
    concat_parts: dict[Value, ConcatPart]


def fuse(graph: Graph, find_rule: Callable[[Node], Rule], *, concats_in_place: bool) -> FusedGraph:
    groups = _groups(graph, find_rule)
    stored = {*graph.inputs, *(value for group in groups for value in group.members[0][0].outputs)}
    for group in groups:
        if group.anchor and isinstance(group.anchor.op, Conv | ConvTranspose):
            group.prologue = _prologue(group.anchor.operands[0], stored)
    parts = _concat_parts(graph) if concats_in_place else {}
    return FusedGraph(graph.inputs, graph.nodes, graph.outputs, groups, parts)


def _prologue(value: Value, stored: set[Value]) -> Prologue | None:
    """Find a LeakyRelu whose input is stored anyway, as for a residual. Fusing it saves a pass."""
    for match in matches(_LEAKY_RELU, value):
        x, slope = match[_X].value, match.number(_SLOPE, 1)
        if 0 < slope < 1 and x in stored and x.tensor == value.tensor:
            return Prologue(x, slope, tuple(label for n in match.nodes for label in n.labels))
    return None


def _concat_parts(graph: Graph) -> dict[Value, ConcatPart]:
    """Map each image to the first Concat that joins its channels, unless that is an output."""
    parts: dict[Value, ConcatPart] = {}
    for node in graph.nodes:
        if isinstance(node.op, Concat) and (whole := node.outputs[0]) not in graph.outputs:
            rank = whole.tensor.rank
            if rank > 2 and node.op.axis % rank == 1:
                starts = accumulate((part.tensor.shape[1] for part in node.operands), initial=0)
                for part, start in zip(node.operands, starts, strict=False):
                    parts.setdefault(part, ConcatPart(whole, start))
    return parts


def _groups(graph: Graph, find_rule: Callable[[Node], Rule]) -> list[Group]:
    """Put each node in the group that holds all of its users. Groups come in running order."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    groups: list[Group] = []
    group_of: dict[Node, Group] = {}
    for node in reversed(graph.nodes):
        rule, users = find_rule(node), consumers[node.outputs[0]]
        readers = list(dict.fromkeys(group_of[user] for user in users))
        if rule and _joins(node, rule, users, readers, is_output=node.outputs[0] in outputs):
            group = readers[0]
        else:
            groups.append(group := Group())
        group.add(node, rule)
        group_of[node] = group
    groups.reverse()
    for group in groups:
        if len(group.members) > 1:
            note_fusion(_ONE_STEP, (node for node, _ in reversed(group.members)))
    return groups


def _joins(
    node: Node, rule: Rule, users: list[Node], readers: list[Group], *, is_output: bool
) -> bool:
    if rule.kind == "plain" or not any(group.is_open for group in readers):
        return False
    objection: str | None
    if is_output:
        objection = "its result is an output"
    elif len(readers) > 1:
        objection = "several steps read its result"
    else:
        objection = readers[0].objection(node, rule, users)
    if objection and not set(users) <= {group.anchor for group in readers}:
        note_fusion(_ONE_STEP, (node, *users), objection)
    return objection is None
