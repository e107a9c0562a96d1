"""ONNX Runtime as one side of a comparison.

It runs parts of the user's own file, so a fault in interp's reader cannot cancel out.
"""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import onnx
from onnx import helper

from interp.ir.graph import Graph, Value
from interp.ir.types import Data, MapType, OptionalType, SequenceType, TensorType, Type
from interp.model.file_nodes import FileNode
from interp.model.loading import load
from interp.model.model import Model
from interp.model.shape_analysis import ShapeAnalysis
from interp.runtime.backend import Runner
from interp.support.errors import UnsupportedError

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_FATAL_ONLY = 4


def _library() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Comparing sends nothing to anyone.
    try:
        library = import_module("onnxruntime")
    except ImportError as error:
        raise UnsupportedError(
            "comparing with ONNX Runtime needs it installed: pip install onnxruntime"
        ) from error
    if library.__name__ != "onnxruntime":
        raise UnsupportedError(
            "after interp.onnxruntime.install(), onnxruntime is interp itself: "
            "compare with ONNX Runtime in a process that has not called that"
        )
    return library


class _File(NamedTuple):
    proto: onnx.ModelProto
    folder: Path
    threads: int | None
    hidden: set[str]
    """The values of a dtype that NumPy lacks, which a session cannot return."""


@contextmanager
def on_onnx_runtime(
    model: Model, content: bytes | onnx.ModelProto | None
) -> Iterator[tuple[Model, OnnxRuntimeEngine]]:
    """Yield the model of the file that ONNX Runtime will run, and the engine.

    That is the model's own file or its `content`. Without either in ONNX, the model is saved.
    """
    _library()
    threads = model.settings.threads
    with TemporaryDirectory(prefix="interp-") as temporary:
        is_at_hand = content is not None or (model.origin and model.origin.is_unchanged)
        if not is_at_hand or model.source.format != "onnx":
            model = load(model.save(Path(temporary, "model.onnx")).file, threads=threads)
        folder = Path(temporary)
        if model.origin:
            content, folder = model.origin.file.read_bytes(), model.origin.folder
        if not isinstance(content, onnx.ModelProto):
            content = onnx.ModelProto.FromString(bytes(content or b""))
        file = _File(content, folder, threads, _hidden(model.source.graph))
        yield model, OnnxRuntimeEngine(file, content.graph, ChainMap())


def _hidden(graph: Graph) -> set[str]:
    types = ShapeAnalysis(graph, [value.type for value in graph.inputs]).types
    return {v.name for v, t in types.items() if isinstance(t, TensorType) and t.dtype.isbuiltin > 1}


class OnnxRuntimeEngine:
    def __init__(self, file: _File, graph: onnx.GraphProto, outer: ChainMap[str, Any]) -> None:
        self._file, self._producers = file, outer.new_child(_producers(graph))

    def exposes(self, name: str) -> bool:
        # The values inside a function have no producer here.
        return name in self._producers and name not in self._file.hidden

    def inside(self, node: FileNode, subgraph: str) -> OnnxRuntimeEngine:
        proto = self._producers[next(value.name for value in node.outputs if value.name)]
        body = next((each.g for each in proto.attribute if each.name == subgraph), None)
        if body is None:
            raise UnsupportedError(f"{node.label} holds its subgraph in a function")
        return OnnxRuntimeEngine(self._file, body, self._producers)

    def prepare(self, part: Graph, types: dict[Value, Type], *, isolated: bool) -> Runner:
        library, names = _library(), [value.name for value in part.outputs]
        options = library.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = self._file.threads or 0
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(self._file.folder))
        if isolated:
            # Out of context, it would fuse a quantised weight's nodes in ways that lose precision.
            options.graph_optimization_level = library.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Many such sessions are kept, so none keeps memory or threads of its own.
            options.enable_cpu_mem_arena, options.intra_op_num_threads = False, 1
        with _translating_errors(part):
            content = self._cut(types, names).SerializeToString()
            session = library.InferenceSession(content, options, ["CPUExecutionProvider"])

        def run(inputs: Sequence[Data]) -> list[Data]:
            fed = {v.name: x for v, x in zip(part.inputs, inputs, strict=True) if x is not None}
            with _translating_errors(part):
                return list(session.run(names, fed))

        return run

    def _cut(self, types: dict[Value, Type], outputs: list[str]) -> onnx.ModelProto:
        whole, given = self._file.proto, {value.name for value in types}
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4))  # Before, weights were inputs.
        model.opset_import.extend(whole.opset_import)
        model.functions.extend(whole.functions)
        graph = model.graph
        graph.name = "part"
        graph.input.extend(helper.make_value_info(v.name, _type_proto(t)) for v, t in types.items())
        graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        seen, wanted = set(given), list(outputs)
        while wanted:  # ONNX Runtime sorts the nodes itself.
            if (name := wanted.pop()) in seen or (producer := self._producers.get(name)) is None:
                continue
            if isinstance(producer, onnx.NodeProto):
                graph.node.append(producer)
                graph.node[-1].output[:] = [n + "@unused" * (n in given) for n in producer.output]
                seen.update(producer.output)
                wanted += _reads(producer)
            else:
                is_dense = isinstance(producer, onnx.TensorProto)
                (graph.initializer if is_dense else graph.sparse_initializer).append(producer)
                seen.add(name)
        return model


def _producers(graph: onnx.GraphProto) -> dict[str, Any]:
    """Map each name to its node or its weight, and an input's to None."""
    found: dict[str, Any] = dict.fromkeys(declared.name for declared in graph.input)
    found |= {tensor.name: tensor for tensor in graph.initializer}
    found |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
    return found | {name: node for node in graph.node for name in node.output if name}


def _reads(node: onnx.NodeProto) -> list[str]:
    """Return the names that a node and its subgraphs read from outside."""
    names = list(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = _producers(body)
        inner = [*(n for each in body.node for n in _reads(each)), *(y.name for y in body.output)]
        names += [name for name in inner if name not in own]
    return names


def _type_proto(type_: Type) -> onnx.TypeProto:
    if isinstance(type_, TensorType):
        dtype = helper.np_dtype_to_tensor_dtype(type_.dtype)
        return helper.make_tensor_type_proto(dtype, type_.static_shape)
    if isinstance(type_, SequenceType):
        return helper.make_sequence_type_proto(_type_proto(type_.element))
    if isinstance(type_, OptionalType):
        return helper.make_optional_type_proto(_type_proto(type_.element))
    if isinstance(type_, MapType):
        key = helper.np_dtype_to_tensor_dtype(type_.key)
        return helper.make_map_type_proto(key, _type_proto(type_.element))
    return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)  # An empty container's.


@contextmanager
def _translating_errors(part: Graph) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Its exceptions share no base of their own.
        reason = " ".join(str(error).split())
        where = f'the nodes that give "{part.outputs[0].name}"'
        raise UnsupportedError(f"ONNX Runtime cannot run {where}: {reason}") from error
