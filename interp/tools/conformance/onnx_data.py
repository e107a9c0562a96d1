"""Data sets in ONNX's layout, read by onnx so that faults in interp's reader cannot cancel out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from interp.ir.types import Data
from interp.support.errors import InputError

_KINDS: dict[str | None, tuple[Any, Any, Any]] = {
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list, numpy_helper.from_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional, numpy_helper.from_optional),
    "map_type": (onnx.MapProto, numpy_helper.to_dict, numpy_helper.from_dict),
}


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that are not initializers, which old files list among them."""
    stored = {tensor.name for tensor in graph.initializer}
    return [declared for declared in graph.input if declared.name not in stored]


def write_data_set(
    folder: Path, graph: onnx.GraphProto, inputs: Sequence[Data], outputs: Sequence[Data]
) -> None:
    folder.mkdir()
    roles = ("input", fed_inputs(graph), inputs), ("output", graph.output, outputs)
    for role, declarations, values in roles:
        for index, (declared, value) in enumerate(zip(declarations, values, strict=True)):
            (folder / f"{role}_{index}.pb").write_bytes(_encode(value, declared))


def _encode(value: Data, declared: onnx.ValueInfoProto) -> bytes:
    if kind := _KINDS.get(declared.type.WhichOneof("value")):
        value = kind[2](value)
    elif not isinstance(value, onnx.TensorProto):
        value = numpy_helper.from_array(np.asarray(value))
    value.name = declared.name
    return value.SerializeToString()


def read_values(
    folder: Path, role: str, declarations: Sequence[onnx.ValueInfoProto]
) -> dict[str, Data]:
    """Read the inputs or outputs, in the graph's order.

    Files go by their numbers, unless every one of them carries the name of a different value.
    """
    count = len(list(folder.glob(f"{role}_*.pb")))
    if count > len(declarations):
        raise InputError(f"there are {count} {role} files, but {len(declarations)} {role}s")
    files = [_read(folder / f"{role}_{index}.pb", declarations[index]) for index in range(count)]
    names = [declared.name for declared in declarations]
    if len({name for name, _ in files}.intersection(names)) == count:
        return dict(sorted(files, key=lambda file: names.index(file[0])))
    return {name: value for name, (_, value) in zip(names, files, strict=False)}


def _read(path: Path, declared: onnx.ValueInfoProto) -> tuple[str, Data]:
    if kind := _KINDS.get(declared.type.WhichOneof("value")):
        message = kind[0].FromString(path.read_bytes())
        return message.name, kind[1](message)
    tensor = onnx.TensorProto.FromString(path.read_bytes())
    return tensor.name, numpy_helper.to_array(tensor, str(path.parent))


def with_constants(
    model: onnx.ModelProto, inputs: dict[str, Data]
) -> tuple[onnx.ModelProto, dict[str, Data]]:
    """Make initializers of all tensor inputs but the first. Also return the inputs left."""
    result, left = onnx.ModelProto(), dict(inputs)
    result.CopyFrom(model)
    result.ir_version = max(result.ir_version, 4)  # Before that, weights had to be inputs too.
    for declared in fed_inputs(result.graph)[1:]:
        if declared.type.HasField("tensor_type") and declared.name in left:
            value = left.pop(declared.name)
            result.graph.initializer.append(numpy_helper.from_array(value, declared.name))
            result.graph.input.remove(declared)
    return result, left
