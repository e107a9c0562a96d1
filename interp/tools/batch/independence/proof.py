"""The proof for a whole graph, and the graph that a batch then runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from interp.ir.dims import Dim
from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import Guard
from interp.ir.types import UNKNOWN, Undetermined
from interp.shapes.tracing import copy_nodes
from interp.support.errors import Error
from interp.tools.batch.independence.facts import SHARED, Fact, Mixed, Rows, Unproved, rows_of
from interp.tools.batch.independence.following import Follower, fact_of, inputs_of
from interp.tools.batch.independence.quantizers import Quantizers


class Proof(NamedTuple):
    obstacle: str | None
    """Why rows may not be independent, or None if they are."""
    conditions: tuple[Guard, ...]
    """What the sizes of a row must meet for that."""
    replacements: dict[Node, Node]
    """The nodes that a batch must run in place of those as written."""
    axes: dict[str, int | None]
    """For each output, the axis that holds the rows in turn, or None if all get the whole."""


def prove(graph: Graph, inputs: Sequence[Fact], count: Dim, sizes: Mapping[str, int]) -> Proof:
    """Try to prove that each row's share of the outputs is what that row gets alone.

    At least one of the `inputs` holds the `count` rows. `Follower` says what `sizes` are for.
    """
    facts = dict(zip(graph.inputs, inputs, strict=True))
    given, follower = set(facts), Follower(count, sizes)
    batch = next(value for value in graph.inputs if isinstance(facts[value].role, Rows))
    quantizers, replacements = Quantizers(graph, batch, rows_of(facts[batch]).axis, count), {}
    for node in graph.nodes:
        operands = inputs_of(node, facts)
        try:
            if replacement := quantizers.replacement(node, operands):
                replacements[node] = replacement
            run = replacement or node
            results = follower.node(run, inputs_of(run, facts), node.label)
            quantizers.check(node, operands, results)
        except (Unproved, Undetermined, Error):
            results = [Fact(UNKNOWN, Mixed(node.label))] * len(node.outputs)
        pairs = zip(node.outputs, results, strict=False)
        facts.update((value, fact) for value, fact in pairs if value not in given)

    obstacles = []
    axes: dict[str, int | None] = {}
    for value in graph.outputs:
        role = fact_of(value, facts).role
        is_as_written = value not in quantizers.broadcast
        if isinstance(role, Rows) and role.outer == 1 and is_as_written:
            axes[value.name] = role.axis
        elif role is SHARED and is_as_written:
            axes[value.name] = None
        else:
            label = role.label if isinstance(role, Mixed) else _label(value)
            obstacles.append(f"{label} may let a row's result depend on the rest of its batch")
    return Proof(next(iter(obstacles), None), tuple(follower.conditions), replacements, axes)


def _label(value: Value) -> str:
    return value.producer.label if value.producer else f'the output "{value.name}"'


def with_replacements(graph: Graph, replacements: Mapping[Node, Node]) -> Graph:
    """Return a copy of `graph` that shares its inputs and weights, and keeps its names."""
    copies: dict[Value, Value] = {}
    nodes: Sequence[Node] = copy_nodes(graph.nodes, copies)
    for original, node in zip(graph.nodes, nodes, strict=True):
        if replacement := replacements.get(original):
            node.op, node.origins = replacement.op, original.labels
            node.inputs = [value and copies.get(value, value) for value in replacement.inputs]
    return Graph(graph.inputs, [*nodes], [copies.get(value, value) for value in graph.outputs])
