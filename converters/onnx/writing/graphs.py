"""Lowered graphs as graph messages."""

from collections.abc import Iterator
from typing import Any

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Type
from interp.ops.paddle.ties import ClassicTies

from ..marks import BACKWARD, CLASSIC_TIES
from ..proto import pb
from .attributes import write_attribute
from .functions import Call, Library
from .names import Names
from .opsets import Speller, domain_in_file
from .schemas import Spelling
from .types import dtype_of, write_type


def all_graphs(graph: Graph) -> Iterator[Graph]:
    """`graph` and its subgraphs, each before its own."""
    yield graph
    for node in graph.nodes:
        for body in node.op.bodies:
            yield from all_graphs(body)


def imports(opsets: dict[str, int]) -> list[pb.OperatorSetIdProto]:
    return [pb.OperatorSetIdProto(domain=domain, version=n) for domain, n in opsets.items()]


class GraphWriter:
    def __init__(
        self, graph: Graph, speller: Speller, opsets: dict[str, int], library: Library
    ) -> None:
        self._speller, self._opsets, self.library = speller, opsets, library
        graphs = list(all_graphs(graph))
        values = [*graph.inputs, *graph.outputs, *(v for each in graphs for v in each.values())]
        self._value_names = Names((value, value.name) for value in values)
        self._node_names = Names((node, node.name) for each in graphs for node in each.nodes)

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
            spelling = Spelling(self._add_function(node.op), node.inputs, [*node.outputs], {})
        else:
            spelling = self._speller.spell(node, self._opsets[domain_in_file(node)])
        domain, _, proto.op_type = spelling.key.rpartition("::")
        if domain:
            proto.domain = domain
        proto.name = self._node_names.of(node, node.name or proto.op_type)
        if isinstance(node.op, ClassicTies):
            proto.doc_string = CLASSIC_TIES
        proto.input.extend(map(self.name, spelling.inputs))
        proto.output.extend(map(self.name, spelling.outputs))
        for name, (value, kind) in spelling.attributes.items():
            attribute = proto.attribute.add(name=name)
            if isinstance(value, Graph):
                attribute.type, attribute.g.name = pb.AttributeProto.GRAPH, f"{proto.name}/{name}"
                self._write_body(attribute.g, value)
            else:
                write_attribute(attribute, value, kind)

    def _add_function(self, call: Call) -> str:
        """Its names are its own, so that equal bodies are written alike."""
        writer = GraphWriter(call.body, self._speller, self._opsets, self.library)
        proto = pb.FunctionProto(
            domain=call.function_domain, name=call.function.rpartition("::")[2]
        )
        proto.opset_import.extend(imports(self._opsets))
        proto.input.extend(map(writer.name, call.body.inputs))
        writer.write_nodes(proto, call.body)
        proto.output.extend(map(writer.name, call.body.outputs))
        if isinstance(call.backward, Graph):
            graph = proto.attribute_proto.add(name=BACKWARD, type=pb.AttributeProto.GRAPH).g
            graph.name = "backward"
            writer = GraphWriter(call.backward, self._speller, self._opsets, self.library)
            writer._write_body(graph, call.backward)
        elif call.backward:
            write_attribute(proto.attribute_proto.add(name=BACKWARD), call.backward, None)
        return f"{call.function_domain}::{self.library.add(proto)}"

    def _write_body(self, proto: pb.GraphProto, body: Graph) -> None:
        self.write_nodes(proto, body)
        for infos, values in ((proto.input, body.inputs), (proto.output, body.outputs)):
            for value in values:
                self.declare(infos, value, value.type, symbols=False)
