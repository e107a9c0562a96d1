"""Building subgraphs from tensors that have no types."""

from collections.abc import Callable, Sequence

from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ops.registry import find_operator
from interp.ops.tensor import Tensor


def parameters(count: int) -> list[Tensor]:
    return [Tensor(Value()) for _ in range(count)]


def subgraph(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
    results = [y.value for y in outputs]
    return Graph([x.value for x in inputs], nodes_behind(results), results)


def inlined(body: Graph, *inputs: Tensor) -> list[Tensor]:
    """The outputs of a copy of `body`."""
    copies = {value: x.value for value, x in zip(body.inputs, inputs, strict=True)}
    for node in body.nodes:
        results = [Value(type=value.type) for value in node.outputs]
        Node(node.op, [v and copies.get(v, v) for v in node.inputs], results, origins=node.labels)
        for value, result in zip(node.outputs, results, strict=True):
            copies.setdefault(value, result)
    return [Tensor(copies.get(value, value)) for value in body.outputs]


def mapped(function: Callable[..., Tensor], *sequences: Tensor) -> Tensor:
    """The sequence of what `function` makes of one item of each of `sequences`."""
    items, cls = parameters(len(sequences)), find_operator("SequenceMap")
    assert cls  # Its gradient is written with the operators that call this.
    return cls(body=subgraph(items, [function(*items)]))(*sequences)
