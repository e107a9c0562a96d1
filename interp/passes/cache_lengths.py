"""Turn the length of a KV cache, where it is data, into a size.

GroupQueryAttention takes that length as a number. If a run supplies it, no layer's shapes are known
beforehand, and each runs on its definition. Counting up to the number first leaves just one
graph break, since the layers' copies of it merge. Where the number is known, it folds.
"""

from copy import copy

import numpy as np

from interp.ir.dtypes import INT64
from interp.ir.graph import Graph, Node, Value
from interp.ops.elementwise.cast import Cast
from interp.ops.layout.sizes import Range, Size
from interp.ops.operator import Operator

_TOTAL = 6  # The index of the input total_sequence_length.


def turn_cache_lengths_into_sizes(graph: Graph) -> Graph:
    if not any(map(_total, graph.nodes)):
        return graph
    return Graph(graph.inputs, [n for node in graph.nodes for n in _counted(node)], graph.outputs)


def _total(node: Node) -> Value | None:
    """Return the total length that a GroupQueryAttention or its Pullback reads."""
    op = getattr(node.op, "op", node.op) if node.op.name == "Pullback" else node.op
    has_total = op.name == "GroupQueryAttention" and len(node.inputs) > _TOTAL
    return node.inputs[_TOTAL] if has_total else None


def _counted(node: Node) -> list[Node]:
    if not (total := _total(node)):
        return [node]
    nodes: list[Node] = []

    def add(op: Operator, *inputs: Value) -> Value:
        nodes.append(Node(op, list(inputs), [Value()], origins=node.labels))
        return nodes[-1].outputs[0]

    zero, one = (Value.of(np.array(number, INT64)) for number in (0, 1))
    size = add(Size(), add(Range(), zero, add(Cast(to=INT64), total), one))
    sized = copy(node)  # A new node would become the producer of the shared values.
    sized.inputs = [*node.inputs[:_TOTAL], size, *node.inputs[_TOTAL + 1 :]]
    return [*nodes, sized]
