"""What random operators share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ops.operator import Operator
from interp.ops.random.streams import stream_for


class Random(Operator):
    """An operator that draws numbers. With a seed, they are the same in each run of the model."""

    host_only = True
    seed: float | None = None

    @property
    def is_random(self) -> bool:
        return True

    def draws(self, inputs: Sequence[Value | None]) -> bool:
        """Whether it may draw any number for these inputs."""
        return True

    def draws_anew(self, inputs: Sequence[Value | None]) -> bool:
        return self.seed is None and self.draws(inputs)

    def generator(self) -> np.random.RandomState:
        return np.random.RandomState() if self.seed is None else stream_for(self.seed)


def drawing_nodes(graph: Graph) -> list[Node]:
    """Return the nodes of `graph` and of its subgraphs that may draw random numbers."""
    nodes = (node for each in with_subgraphs(graph) for node in each.nodes)
    return [node for node in nodes if _draws(node)]


def _draws(node: Node) -> bool:
    if isinstance(node.op, Random):
        return node.op.draws(node.inputs)
    return node.op.is_random and not node.op.bodies


def unseeded_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Return those of `nodes` and of their subgraphs that draw other numbers in each run."""
    graphs = with_subgraphs(Graph([], list(nodes), []))
    return [node for each in graphs for node in each.nodes if node.op.draws_anew(node.inputs)]
