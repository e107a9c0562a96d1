"""Queries on node messages, before they are converted."""

import math
from collections.abc import Iterable, Iterator, Sequence

from interp.ir.graph import node_label
from interp.ops.registry import qualified_name
from interp.support.errors import ModelError

from .proto import pb, text

GRADIENT = "ai.onnx.preview.training::Gradient"

# A file that interp wrote keeps gradient rules in two places that other runtimes ignore.
BACKWARD = "interp_backward"
"""A local function's attribute: the graph of its backward function, or why that is missing."""
CLASSIC_TIES = "The gradient breaks ties by Paddle's classic rules."
"""The doc string that marks a node with that gradient."""


def domain_of(proto: pb.NodeProto | pb.FunctionProto | pb.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else text(proto.domain)


def key_of(node: pb.NodeProto) -> str:
    """Return the node's operator, as `Name` or `domain::Name`."""
    name = text(node.op_type)
    return qualified_name(domain_of(node), name) if node.domain else name


def label_of(node: pb.NodeProto) -> str:
    return node_label(text(node.op_type), text(node.name), text(next(iter(node.output), "")))


def opset_of(node: pb.NodeProto, opsets: dict[str, int]) -> float:
    """Return the opset of the node's domain: the newest, if the file does not import it."""
    return opsets.get(domain_of(node), math.inf)


def read_opsets(imports: Iterable[pb.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry): entry.version for entry in imports}
    for version in opsets.values():
        if not 0 <= version < 2**31:
            raise ModelError(f"is damaged: it imports an opset of version {version}")
    return opsets


def subgraphs(attributes: Iterable[pb.AttributeProto]) -> list[pb.GraphProto]:
    return [attribute.g for attribute in attributes if attribute.HasField("g")]


def walk(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.NodeProto]:
    for node in nodes:
        yield node
        if attributes := node.attribute:
            for graph in subgraphs(attributes):
                yield from walk(graph.node)


def free_names(graphs: Iterable[pb.GraphProto]) -> list[str]:
    """Return the names that these subgraphs read from the graphs around them."""
    free: dict[str, None] = {}
    for graph in graphs:
        own = {item.name for item in graph.input} | {item.name for item in graph.initializer}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for node in graph.node for name in node.output)
        read = [name for node in graph.node for name in _reads(node)]
        read += [output.name for output in graph.output]
        free.update((name, None) for name in read if name not in own)
    return list(free)


def _reads(node: pb.NodeProto) -> list[str]:
    names = node.input[:]
    if (attributes := node.attribute) and (graphs := subgraphs(attributes)):
        names += free_names(graphs)
    if node.op_type == "Gradient" and key_of(node) == GRADIENT:
        names += [text(name) for each in node.attribute for name in (each.s, *each.strings)]
    return [*filter(None, names)]


def topological_order(nodes: Sequence[pb.NodeProto]) -> Iterator[pb.NodeProto]:
    """Yield each node after its producers. Some tools write files that break this order."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output[:]}
    needs = [[producer[name] for name in _reads(node) if name in producer] for node in nodes]
    if all(max(needed) < index for index, needed in enumerate(needs) if needed):
        yield from nodes
        return
    done: set[int] = set()
    waiting: dict[int, list[int]] = {}
    for start in range(len(nodes)):
        stack = [start]
        while stack:
            index = stack[-1]
            if index in done:
                stack.pop()
                continue
            if index not in waiting:
                waiting[index] = needs[index]
            if not waiting[index]:
                done.add(index)
                yield nodes[index]
            elif (needed := waiting[index].pop()) not in done:
                if needed in waiting:
                    raise ModelError(f"{label_of(nodes[index])} depends on its own result")
                stack.append(needed)
