"""Choose the order in which nodes run."""

from interp.ir.graph import Graph, Value, nodes_behind


def schedule(graph: Graph) -> Graph:
    """Compute each value just before its first use, and the outputs that are ready first, first.

    So a backward pass takes each layer's weight gradients as it passes, and frees what they read.
    """
    if len(graph.outputs) < 2:
        return Graph(graph.inputs, nodes_behind(graph.outputs), graph.outputs)
    depth: dict[Value, int] = {}
    for node in graph.nodes:
        deepest = max((depth.get(value, 0) for value in node.operands), default=0)
        depth.update(dict.fromkeys(node.outputs, deepest + 1))
    outputs = sorted(graph.outputs, key=lambda value: depth.get(value, 0))
    return Graph(graph.inputs, nodes_behind(outputs), graph.outputs)
