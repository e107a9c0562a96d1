"""ONNX Runtime as one side of a comparison.

It runs parts of the user's own file, so a fault in how interp reads that file cannot cancel out.
"""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnx import helper

from interp.ir.errors import UnsupportedError
from interp.ir.graph import Graph, Value
from interp.ir.types import Data, MapType, OptionalType, SequenceType, TensorType, Type
from interp.loading import file_of, load
from interp.model import Model

from .file_nodes import FileNode
from .sides import Runner

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_FATAL_ONLY = 4


def _library() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module("onnxruntime")
    except ImportError as error:
        raise UnsupportedError(
            "comparing with ONNX Runtime needs it installed: pip install onnxruntime"
        ) from error


@contextmanager
def on_onnx_runtime(model: Model, source: Any) -> Iterator[tuple[Model, OnnxRuntime]]:
    """The graph of the file that it runs, and the engine. The model was loaded from `source`.

    Where that is unknown or is not ONNX, the model is saved as ONNX.
    """
    _library()
    threads = model.settings.threads
    with TemporaryDirectory(prefix="interp-") as temporary:
        folder = Path(temporary)
        if source is None or model.source.format != "onnx":
            source = model.save(folder / "model.onnx").file
            model = load(source, threads=threads)
        if isinstance(source, str | os.PathLike):
            file = file_of(source)
            source, folder = file.read_bytes(), file.parent
        if not isinstance(source, onnx.ModelProto):
            source = onnx.ModelProto.FromString(bytes(source))
        yield model, OnnxRuntime(source, folder, threads, source.graph, ChainMap())


class OnnxRuntime:
    def __init__(
        self,
        file: onnx.ModelProto,
        folder: Path,
        threads: int | None,
        graph: onnx.GraphProto,
        outer: ChainMap[str, Any],
    ) -> None:
        self._file, self._folder, self._threads = file, folder, threads
        self._makers = outer.new_child(_makers(graph))

    def knows(self, name: str) -> bool:
        """The values inside a function are out of its reach."""
        return name in self._makers

    def inside(self, node: FileNode, subgraph: str) -> OnnxRuntime:
        proto = self._makers[next(value.name for value in node.outputs if value.name)]
        body = next((each.g for each in proto.attribute if each.name == subgraph), None)
        if body is None:
            raise UnsupportedError(f"{node.label} holds its subgraph in a function")
        return OnnxRuntime(self._file, self._folder, self._threads, body, self._makers)

    def prepare(self, part: Graph, types: dict[Value, Type]) -> Runner:
        library, names = _library(), [value.name for value in part.outputs]
        options = library.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, self._threads or 0
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(self._folder))
        with _explaining(part):
            content = self._cut(types, names).SerializeToString()
            session = library.InferenceSession(content, options, ["CPUExecutionProvider"])

        def run(inputs: dict[str, Data]) -> dict[str, Data]:
            fed = {name: data for name, data in inputs.items() if data is not None}
            with _explaining(part):
                return dict(zip(names, session.run(names, fed), strict=True))

        return run

    def _cut(self, types: dict[Value, Type], outputs: list[str]) -> onnx.ModelProto:
        whole, given = self._file, {value.name for value in types}
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4))  # Before, weights were inputs.
        model.opset_import.extend(whole.opset_import)
        model.functions.extend(whole.functions)
        graph = model.graph
        graph.name = "part"
        graph.input.extend(helper.make_value_info(v.name, _declared(t)) for v, t in types.items())
        graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        seen, wanted = set(given), list(outputs)
        while wanted:  # ONNX Runtime sorts the nodes itself.
            if (name := wanted.pop()) in seen or (maker := self._makers.get(name)) is None:
                continue
            if isinstance(maker, onnx.NodeProto):
                graph.node.append(maker)
                graph.node[-1].output[:] = [n + "@unused" * (n in given) for n in maker.output]
                seen.update(maker.output)
                wanted += _reads(maker)
            else:
                is_dense = isinstance(maker, onnx.TensorProto)
                (graph.initializer if is_dense else graph.sparse_initializer).append(maker)
                seen.add(name)
        return model


def _makers(graph: onnx.GraphProto) -> dict[str, Any]:
    """For each name, its node or its weight. An input has None."""
    found: dict[str, Any] = dict.fromkeys(declared.name for declared in graph.input)
    found |= {tensor.name: tensor for tensor in graph.initializer}
    found |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
    return found | {name: node for node in graph.node for name in node.output if name}


def _reads(node: onnx.NodeProto) -> list[str]:
    """What its subgraphs take from outside is among them."""
    names = list(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = _makers(body)
        inner = [*(n for each in body.node for n in _reads(each)), *(y.name for y in body.output)]
        names += [name for name in inner if name not in own]
    return names


def _declared(type_: Type) -> onnx.TypeProto:
    if isinstance(type_, TensorType):
        return helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(type_.dtype), type_.static_shape
        )
    if isinstance(type_, SequenceType):
        return helper.make_sequence_type_proto(_declared(type_.element))
    if isinstance(type_, OptionalType):
        return helper.make_optional_type_proto(_declared(type_.element))
    if isinstance(type_, MapType):
        return helper.make_map_type_proto(
            helper.np_dtype_to_tensor_dtype(type_.key), _declared(type_.element)
        )
    return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)  # An empty container's.


@contextmanager
def _explaining(part: Graph) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Its exceptions share no base of their own.
        reason = " ".join(str(error).split())
        where = f'the nodes that give "{part.outputs[0].name}"'
        raise UnsupportedError(f"ONNX Runtime cannot run {where}: {reason}") from error
