"""Legalised graphs as graph messages."""

from typing import Any

from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ir.types import Type
from interp.ops.paddle.ties import ClassicTies

from ..nodes import BACKWARD, CLASSIC_TIES
from ..proto import pb
from .attributes import write_attribute
from .functions import Call, FunctionLibrary
from .names import UniqueNames
from .opsets import OpsetSelector, domain_in_file
from .schemas import OnnxNode
from .types import dtype_of, write_type


def imports(opsets: dict[str, int]) -> list[pb.OperatorSetIdProto]:
    return [pb.OperatorSetIdProto(domain=domain, version=n) for domain, n in opsets.items()]


class GraphWriter:
    def __init__(
        self,
        graph: Graph,
        selector: OpsetSelector,
        opsets: dict[str, int],
        library: FunctionLibrary,
    ) -> None:
        self._selector, self._opsets, self.library = selector, opsets, library
        graphs = list(with_subgraphs(graph))
        values = [*graph.inputs, *graph.outputs, *(v for each in graphs for v in each.values())]
        self._value_names = UniqueNames((value, value.name) for value in values)
        self._node_names = UniqueNames((node, node.name) for each in graphs for node in each.nodes)

    def name(self, value: Value | None) -> str:
        if value is None:
            return ""
        stem = value.name or (value.producer.op.name.lower() if value.producer else "value")
        return self._value_names.of(value, stem)

    def declare(self, infos: Any, value: Value, type_: Type, *, symbols: bool) -> None:
        info = infos.add(name=self.name(value))
        if dtype_of(type_) is not None:
            write_type(info.type, type_, symbols=symbols)

    def write_nodes(self, proto: pb.GraphProto | pb.FunctionProto, graph: Graph) -> None:
        for node in graph.nodes:
            self._write_node(proto.node.add(), node)

    def _write_node(self, proto: pb.NodeProto, node: Node) -> None:
        if isinstance(node.op, Call):
            converted = OnnxNode(self._add_function(node.op), node.inputs, [*node.outputs], {})
        else:
            converted = self._selector.convert(node, self._opsets[domain_in_file(node)])
        domain, _, proto.op_type = converted.key.rpartition("::")
        if domain:
            proto.domain = domain
        proto.name = self._node_names.of(node, node.name or proto.op_type)
        if isinstance(node.op, ClassicTies):
            proto.doc_string = CLASSIC_TIES
        proto.input.extend(map(self.name, converted.inputs))
        proto.output.extend(map(self.name, converted.outputs))
        for name, (value, kind) in converted.attributes.items():
            attribute = proto.attribute.add(name=name)
            if isinstance(value, Graph):
                attribute.type, attribute.g.name = pb.AttributeProto.GRAPH, f"{proto.name}/{name}"
                self._write_body(attribute.g, value)
            else:
                write_attribute(attribute, value, kind)

    def _add_function(self, call: Call) -> str:
        """Add a call's function, and return its key. Names are local, so equal bodies match."""
        writer = GraphWriter(call.body, self._selector, self._opsets, self.library)
        domain, _, name = call.function.rpartition("::")
        proto = pb.FunctionProto(domain=domain, name=name)
        proto.opset_import.extend(imports(self._opsets))
        proto.input.extend(map(writer.name, call.body.inputs))
        writer.write_nodes(proto, call.body)
        proto.output.extend(map(writer.name, call.body.outputs))
        if isinstance(call.backward, Graph):
            graph = proto.attribute_proto.add(name=BACKWARD, type=pb.AttributeProto.GRAPH).g
            graph.name = "backward"
            writer = GraphWriter(call.backward, self._selector, self._opsets, self.library)
            writer._write_body(graph, call.backward)
        elif call.backward:
            write_attribute(proto.attribute_proto.add(name=BACKWARD), call.backward, None)
        return f"{domain}::{self.library.add(proto)}"

    def _write_body(self, proto: pb.GraphProto, body: Graph) -> None:
        self.write_nodes(proto, body)
        for infos, values in ((proto.input, body.inputs), (proto.output, body.outputs)):
            for value in values:
                self.declare(infos, value, value.type, symbols=False)
