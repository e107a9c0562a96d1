"""Decide which nodes share a step, and which results are never stored or never copied.

A *group* is some elementwise nodes of one shape, with at most one *anchor*, such as a GEMM, a
convolution or a pool. The others become the anchor's epilogue.
"""

from collections.abc import Callable
from itertools import accumulate

from interp.ir.graph import Graph, Node, Value
from interp.ops.elementwise.logic import Less, Where
from interp.ops.layout.slicing import Concat
from interp.ops.spatial.conv import Conv, ConvTranspose
from interp.passes.fusion.patterns import Number, Op, Var, matches
from interp.passes.log import record_fusion
from interp.passes.results import ConcatPart, FusedGraph, Group, Prologue, Rule

_X, _SLOPE = Var(), Number()
_LEAKY_RELU = Op(Where, Op(Less, _X, 0), _X * _SLOPE, _X)
_NAME = "one step"
_MAX_NODES = 32
_MAX_OPERANDS = 16


def group_nodes(
    graph: Graph, find_rule: Callable[[Node], Rule], *, concats_in_place: bool
) -> FusedGraph:
    groups = _groups(graph, find_rule)
    stored = {*graph.inputs, *(value for group in groups for value in group.members[0][0].outputs)}
    for group in groups:
        if len(group.members) > 1:
            record_fusion(_NAME, (node for node, _ in reversed(group.members)))
        if group.anchor and isinstance(group.anchor.op, Conv | ConvTranspose):
            group.prologue = _prologue(group.anchor.operands[0], stored)
    parts = _concat_parts(graph) if concats_in_place else {}
    return FusedGraph(graph.inputs, graph.nodes, graph.outputs, groups, parts)


def _groups(graph: Graph, find_rule: Callable[[Node], Rule]) -> list[Group]:
    """Put each node in the group that holds all of its users, or else in a new one."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    group_of: dict[Node, Group] = {}
    for node in reversed(graph.nodes):
        rule, results, group = find_rule(node), node.outputs, None
        users = consumers[results[0]] if rule and rule.kind != "plain" else []
        readers = list(dict.fromkeys(map(group_of.__getitem__, users)))
        if any(map(_ends_elementwise, readers)):
            if not (objection := _objection(node, rule, users, readers, outputs)):
                group = readers[0]
            elif not set(users) <= {reader.anchor for reader in readers}:
                record_fusion(_NAME, (node, *users), objection)
        group = group or Group()
        group.members.append((node, rule))
        group.operands.difference_update(results)
        group.operands.update(node.operands)
        if rule and rule.kind == "anchor":
            group.anchor = node
        group_of[node] = group
    return list(dict.fromkeys(group_of.values()))[::-1]


def _ends_elementwise(group: Group) -> bool:
    _, rule = group.members[0]
    return rule is not None and rule.kind == "elementwise"


def _objection(
    node: Node, rule: Rule, users: list[Node], readers: list[Group], outputs: set[Value]
) -> str | None:
    """Return any reason why a node cannot join its users' group."""
    group, *others = readers
    if (result := node.outputs[0]) in outputs:
        return "its result is an output"
    if others:
        return "several steps read its result"
    if group.anchor and (group.anchor in users or rule.kind == "anchor"):
        return "the step has a GEMM, convolution or pool already"
    if result.tensor.shape != group.result.tensor.shape:
        return "its result is broadcast to a larger shape"
    if len(group.members) >= _MAX_NODES or len(group.operands) + len(node.operands) > _MAX_OPERANDS:
        return "the step has as many nodes as one can take"
    return None


def _prologue(value: Value, stored: set[Value]) -> Prologue | None:
    """Find a LeakyRelu whose input is stored anyway, as for a residual. Fusing it saves a step."""
    for match in matches(_LEAKY_RELU, value):
        x, slope = match[_X].value, match.number(_SLOPE, 1)
        if 0 < slope < 1 and x in stored and x.tensor == value.tensor:
            return Prologue(x, slope, tuple(label for n in match.nodes for label in n.labels))
    return None


def _concat_parts(graph: Graph) -> dict[Value, ConcatPart]:
    """Map each image to the first Concat along its channels, unless that is an output."""
    parts: dict[Value, ConcatPart] = {}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if isinstance(node.op, Concat) and (whole := node.outputs[0]) not in outputs:
            rank = whole.tensor.rank
            if rank > 2 and node.op.axis % rank == 1:
                starts = accumulate((part.tensor.shape[1] for part in node.operands), initial=0)
                for part, start in zip(node.operands, starts, strict=False):
                    parts.setdefault(part, ConcatPart(whole, start))
    return parts
