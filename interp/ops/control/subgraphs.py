"""Building and editing subgraphs, with tensors that have no types."""

from collections.abc import Callable, Collection, Sequence

from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ops.registry import find_operator
from interp.ops.tensor import Tensor


def parameters(count: int) -> list[Tensor]:
    """Return untyped tensors to serve as a subgraph's inputs."""
    return [Tensor(Value()) for _ in range(count)]


def subgraph(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
    results = [y.value for y in outputs]
    return Graph([x.value for x in inputs], nodes_behind(results), results)


def inlined(body: Graph, *inputs: Tensor) -> list[Tensor]:
    """Copy the nodes of `body` onto `inputs`, and return the copy's outputs."""
    copies = {value: x.value for value, x in zip(body.inputs, inputs, strict=True)}
    for node in body.nodes:
        results = [Value(type=value.type) for value in node.outputs]
        Node(node.op, [v and copies.get(v, v) for v in node.inputs], results, origins=node.labels)
        for value, result in zip(node.outputs, results, strict=True):
            copies.setdefault(value, result)
    return [Tensor(copies.get(value, value)) for value in body.outputs]


def mapped(function: Callable[..., Tensor], *sequences: Tensor) -> Tensor:
    """Apply `function` to the items of `sequences`, by a SequenceMap."""
    items, cls = parameters(len(sequences)), find_operator("SequenceMap")
    assert cls  # Found by name, since its module imports the callers of this function.
    return cls(body=subgraph(items, [function(*items)]))(*sequences)


def with_captured(graph: Graph, values: Collection[Value]) -> Graph:
    """Return `graph` with subgraphs that capture the constants among `values`. Values are kept.

    Subgraphs share constants with the graph around them, so one that is to vary must be passed in.
    """
    constants = [value for value in values if value.constant is not None]
    return Graph(graph.inputs, [_capturing(node, constants) for node in graph.nodes], graph.outputs)


def _capturing(node: Node, constants: list[Value]) -> Node:
    attributes = node.op.set_attributes().items()
    bodies = {k: with_captured(v, constants) for k, v in attributes if isinstance(v, Graph)}
    inside = {value for body in bodies.values() for value in body.values()}
    if not bodies or not (read := [value for value in constants if value in inside]):
        return node
    bodies = {name: _with_inputs(body, read) for name, body in bodies.items()}
    op = node.op.replace(**bodies, captured=getattr(node.op, "captured", 0) + len(read))
    omitted = [None] * (2 - len(node.inputs)) if op.name == "Loop" else []
    copy = Node(op, [*node.inputs, *omitted, *read], [], node.name, node.labels)
    copy.outputs = node.outputs  # The graph as loaded still needs them to name its own node.
    return copy


def _with_inputs(body: Graph, constants: list[Value]) -> Graph:
    inputs = parameters(len(body.inputs) + len(constants))
    opened = Graph([*body.inputs, *constants], body.nodes, body.outputs)
    return subgraph(inputs, inlined(opened, *inputs))
