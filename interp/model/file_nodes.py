"""The nodes of the user's file, each of which loading may convert to several of the graph."""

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
    """The values that it reads, weights included, once each."""
    outputs: list[Value]

    @property
    def label(self) -> str:
        return self.nodes[0].label

    @property
    def operator(self) -> str:
        """The operator as the file spells it, or interp's for a node of a backward pass."""
        word = self.label.partition(" ")[0]
        return self.nodes[-1].op.name if word == "the" else word

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: body for node in self.nodes for name, body in subgraphs_of(node).items()}

    def run(self, inputs: Sequence[Data], run_body: RunBody) -> list[Data]:
        known = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            given = [value and known[value] for value in node.inputs]
            results = run_node(node, given, run_body, node.op)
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
    """Return the nodes' inputs in the file's order: that in which their formula mentions them."""
    sources: dict[Value, list[Value]] = {}
    for node in nodes:
        found = list(dict.fromkeys(s for v in node.operands for s in sources.get(v, [v])))
        sources.update(dict.fromkeys(node.outputs, found))
    return list(dict.fromkeys(value for found in reversed(sources.values()) for value in found))


def subgraphs_of(node: Node) -> dict[str, Graph]:
    return {name: x for name, x in node.op.set_attributes().items() if isinstance(x, Graph)}
