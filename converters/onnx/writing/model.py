"""Whole models as ONNX files."""

from collections.abc import Sequence
from typing import BinaryIO

from onnx import helper

from interp.formats.source import Source
from interp.ir.graph import Graph, Value, with_subgraphs
from interp.ir.types import TensorType, Type
from interp.shapes.infer import infer_graph
from interp.support.errors import UnsupportedError

from ..proto import pb
from .functions import Call, FunctionLibrary
from .graphs import GraphWriter, imports
from .legalisation import legalise
from .names import valid_text
from .opsets import OpsetSelector
from .refusals import require_none, uses_of_lod
from .tensors import DataFile, may_be_external, stored_size, write_tensor
from .types import dtype_of, first_ir_version

_IR_WITH_FUNCTION_DEFAULTS = 9
_LARGE = 1 << 30
_MAX_INLINE = (1 << 31) - (1 << 24)
"""The most bytes of weights in one file: a message holds under 2 GiB, nodes included."""


class ModelWriter:
    """A model that is ready to be written. The constructor refuses one that ONNX cannot hold."""

    def __init__(self, source: Source, output_types: Sequence[Type]) -> None:
        source.files.require_unchanged()
        graph, self._metadata, self._files = source.graph, source.metadata, source.files
        self._header = source.header
        infer_graph(graph, [value.type for value in graph.inputs])  # Explains shapes that clash.
        inputs = [*graph.inputs, *_overridable(source)]
        selector, refused = OpsetSelector(source), uses_of_lod(source)
        self._graph = legalise(Graph(inputs, graph.nodes, graph.outputs), selector, refused)
        require_none(refused)
        self._inputs = dict(zip(self._graph.inputs, (v.type for v in inputs), strict=True))
        declared = map(_declared, self._graph.outputs, output_types, source.output_hints)
        self._outputs = dict(zip(self._graph.outputs, declared, strict=True))

        graphs = list(with_subgraphs(self._graph))
        self.opsets = selector.choose_opsets(node for each in graphs for node in each.nodes)
        types = {v: v.type for each in graphs for v in each.values() if not v.producer}
        self._weights = {
            value: type_.value
            for value, type_ in (types | self._inputs).items()
            if isinstance(type_, TensorType) and type_.value is not None
        }
        self.ir_version = _ir_version(self.opsets, [*types.values(), *self._outputs.values()])
        if any(isinstance(n.op, Call) and n.op.backward for each in graphs for n in each.nodes):
            self.ir_version = max(self.ir_version, _IR_WITH_FUNCTION_DEFAULTS)
        self._writer = GraphWriter(self._graph, selector, self.opsets, FunctionLibrary())

    @property
    def is_large(self) -> bool:
        """Whether the weights belong in a file of their own."""
        return sum(map(stored_size, self._weights.values())) > _LARGE

    def write(self, file: BinaryIO, version: str, data: tuple[BinaryIO, str] | None) -> None:
        """Write the model. `data` is a file for the weights and its name; `version` is interp's."""
        inline = [w for w in self._weights.values() if not (data and may_be_external(w))]
        if (size := sum(map(stored_size, inline))) > _MAX_INLINE:
            raise UnsupportedError(f"needs {size:,} bytes in one ONNX file, which holds 2 GiB")
        proto = pb.ModelProto(ir_version=self.ir_version, opset_import=imports(self.opsets))
        proto.producer_name, proto.producer_version = "interp", version
        proto.doc_string = valid_text(self._metadata.get("description", ""))
        if self._header.domain:
            proto.domain = valid_text(self._header.domain)
        if self._header.version is not None:
            proto.model_version = self._header.version
        for key, value in {**self._metadata, **self._header.properties}.items():
            proto.metadata_props.add(key=valid_text(key), value=valid_text(value))
        with self._files.reading():
            self._write_graph(proto.graph, DataFile(*data) if data else None)
        proto.functions.extend(self._writer.library.functions.values())
        file.write(proto.SerializeToString())

    def _write_graph(self, proto: pb.GraphProto, data: DataFile | None) -> None:
        """Write the main graph with all weights, which subgraphs share."""
        proto.name = valid_text(self._header.graph_name) or "main"
        if self._header.graph_description:
            proto.doc_string = valid_text(self._header.graph_description)
        for infos, types in ((proto.input, self._inputs), (proto.output, self._outputs)):
            for value, type_ in types.items():
                self._writer.declare(infos, value, type_, symbols=True)
        self._writer.write_nodes(proto, self._graph)
        for value, array in self._weights.items():
            write_tensor(proto.initializer.add(name=self._writer.name(value)), array, data)


def _overridable(source: Source) -> list[Value]:
    """Return the overridable weights. A later one of the same name belongs to a subgraph."""
    found: dict[str, Value] = {}
    for weight in source.weights:
        if weight.name in source.overridable:
            found.setdefault(weight.name, weight)
    return list(found.values())


def _declared(output: Value, inferred: Type, hint: Type) -> Type:
    """Choose an output's type. Only the file's `hint` tells an optional from its contents."""
    if not isinstance(hint, TensorType) and dtype_of(hint) is not None:
        return hint
    return output.type if dtype_of(inferred) is None else inferred


def _ir_version(opsets: dict[str, int], types: list[Type]) -> int:
    """Return the lowest IR version for the opsets and dtypes, even those that no node uses."""
    dtypes = {dtype for dtype in map(dtype_of, types) if dtype is not None}
    least = helper.find_min_ir_version_for(imports(opsets), ignore_unknown=True)
    return max([least, *map(first_ir_version, dtypes)])
