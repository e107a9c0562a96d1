"""The nodes of the user's file. Loading spells some of them as several nodes of the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Data
from interp.ops.operator import RunBody
from interp.runtime.eager import run_node


@dataclass(frozen=True, eq=False)
class FileNode:
    nodes: list[Node]
    inputs: list[Value]
    """What it reads, once each. Weights are among them."""
    outputs: list[Value]

    @property
    def label(self) -> str:
        return self.nodes[0].label

    @property
    def operator(self) -> str:
        """As the file spells it. A node of a backward pass is in no file."""
        word = self.label.partition(" ")[0]
        return self.nodes[-1].op.name if word == "the" else word

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: body for node in self.nodes for name, body in subgraphs_of(node).items()}

    def run(self, inputs: Sequence[Data], run_body: RunBody) -> list[Data]:
        """Its results, by the NumPy definitions."""
        known = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            results = run_node(
                node, [value and known[value] for value in node.inputs], run_body, node.op
            )
            known.update(zip(node.outputs, results, strict=False))
        return [known[value] for value in self.outputs]


def file_nodes(graph: Graph) -> list[FileNode]:
    groups = [list(nodes) for _, nodes in groupby(graph.nodes, lambda node: node.origins or node)]
    reads = [_reads(nodes) for nodes in groups]
    shared = set(graph.outputs).union(*reads)
    return [
        FileNode(nodes, read, [v for n in nodes for v in n.outputs if v.name or v in shared])
        for nodes, read in zip(groups, reads, strict=True)
    ]


def _reads(nodes: list[Node]) -> list[Value]:
    """In the order in which a formula of the nodes would mention them, as the file has it."""
    sources: dict[Value, list[Value]] = {}
    for node in nodes:
        found = list(dict.fromkeys(s for v in node.operands for s in sources.get(v, [v])))
        sources.update(dict.fromkeys(node.outputs, found))
    return list(dict.fromkeys(value for found in reversed(sources.values()) for value in found))


def subgraphs_of(node: Node) -> dict[str, Graph]:
    return {name: x for name, x in node.op.set_attributes().items() if isinstance(x, Graph)}
