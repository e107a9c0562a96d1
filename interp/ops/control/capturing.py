"""Subgraphs share constants with the graph around them. One that is to vary must be handed in."""

from collections.abc import Collection

from interp.ir.graph import Graph, Node, Value
from interp.ops.control.loop import Loop
from interp.ops.control.subgraphs import inlined, parameters, subgraph


def with_captured(graph: Graph, values: Collection[Value]) -> Graph:
    """`graph`, with subgraphs that capture the constants among `values`. Its values are kept."""
    constants = [value for value in values if value.constant is not None]
    return Graph(graph.inputs, [_capturing(node, constants) for node in graph.nodes], graph.outputs)


def _capturing(node: Node, constants: list[Value]) -> Node:
    attributes = node.op.set_attributes().items()
    bodies = {k: with_captured(v, constants) for k, v in attributes if isinstance(v, Graph)}
    inside = {value for body in bodies.values() for value in body.values()}
    if not bodies or not (read := [value for value in constants if value in inside]):
        return node
    bodies = {name: _taking(body, read) for name, body in bodies.items()}
    op = node.op.replace(**bodies, captured=getattr(node.op, "captured", 0) + len(read))
    omitted = [None] * (2 - len(node.inputs)) if isinstance(op, Loop) else []
    twin = Node(op, [*node.inputs, *omitted, *read], [], node.name, node.labels)
    twin.outputs = node.outputs  # The graph as loaded still needs them to name its own node.
    return twin


def _taking(body: Graph, constants: list[Value]) -> Graph:
    inputs = parameters(len(body.inputs) + len(constants))
    opened = Graph([*body.inputs, *constants], body.nodes, body.outputs)
    return subgraph(inputs, inlined(opened, *inputs))
