"""Replace spelled-out forms by the operators that they compute."""

from interp.ir.graph import Graph


def recognise(graph: Graph) -> Graph:
    return graph
