"""Whole ONNX models."""

from collections import Counter
from pathlib import Path

from interp.formats.folder import ModelFolder, is_inside_folder
from interp.formats.source import Header, Source
from interp.support.collector import collecting_seldom
from interp.support.errors import FormatError, ModelError

from .functions import Functions
from .graphs import GraphReader, Scope
from .nodes import key_of, read_opsets, subgraphs, walk
from .proto import parse, pb, text
from .tensors import TensorReader
from .types import read_type


@collecting_seldom()
def read_model(
    source: Path | bytes | pb.ModelProto, folder: Path | ModelFolder | None = None
) -> Source:
    tensors = TensorReader(folder := ModelFolder.of(source, folder))
    if isinstance(source, Path):
        assert folder
        source = folder.read_model(source)
    if isinstance(source, bytes):
        source = parse(pb.ModelProto(), source, "an ONNX model")
    if not source.graph.output:
        raise FormatError("is not an ONNX model, or is cut short: it has no graph with outputs")
    opsets = read_opsets(source.opset_import)
    if not opsets and source.ir_version >= 3:
        raise ModelError("is cut short or damaged: it does not say which opset it uses")
    opsets = opsets or {"": 1}
    functions = Functions(source.functions)
    functions.require_known(source.graph.node, opsets)
    reader = GraphReader(tensors, functions)
    graph = reader.read(source.graph, Scope(opsets))
    metadata = {
        "producer": f"{text(source.producer_name)} {text(source.producer_version)}".strip(),
        "description": text(source.doc_string),
        **{text(entry.key): text(entry.value) for entry in source.metadata_props},
    }
    return Source(
        graph,
        "onnx",
        output_hints=[read_type(item.type, text(item.name)) for item in source.graph.output],
        opsets=opsets,
        operator_counts=Counter(map(key_of, walk(source.graph.node))),
        weights=reader.weights,
        overridable=frozenset(value.name for value in reader.overridable),
        metadata={key: value for key, value in metadata.items() if value},
        header=_header(source),
    )


def _header(model: pb.ModelProto) -> Header:
    graph = model.graph
    tensors = {text(item.name): item.type.tensor_type for item in (*graph.output, *graph.input)}
    return Header(
        text(model.producer_name),
        text(graph.name),
        text(model.domain),
        text(model.doc_string),
        text(graph.doc_string),
        model.model_version if model.HasField("model_version") else None,
        {text(entry.key): text(entry.value) for entry in model.metadata_props},
        {k: [*map(_declared_dim, t.shape.dim)] for k, t in tensors.items() if t.HasField("shape")},
    )


def _declared_dim(dim: pb.TensorShapeProto.Dimension) -> int | str | None:
    is_size = dim.HasField("dim_value") and dim.dim_value >= 0
    return dim.dim_value if is_size else text(dim.dim_param) or None


def external_files(path: Path) -> list[str]:
    """Return the files that a model keeps weights in. For a damaged model, return none."""
    try:
        model = parse(pb.ModelProto(), path.read_bytes(), "an ONNX model")
    except ModelError:
        return []
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    attributes = [attribute for node in walk(nodes) for attribute in node.attribute]
    graphs = [model.graph, *subgraphs(attributes)]
    sparse = [t for graph in graphs for t in graph.sparse_initializer]
    sparse += [attribute.sparse_tensor for attribute in attributes]
    tensors = [t for graph in graphs for t in graph.initializer]
    tensors += [t for attribute in attributes for t in (attribute.t, *attribute.tensors)]
    tensors += [t for each in sparse for t in (each.values, each.indices)]
    named = {text(e.value) for t in tensors for e in t.external_data if e.key == "location"}
    return sorted(filter(is_inside_folder, named))
