"""The conversion of a node to one opset, checked against ONNX's schema."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import defs

from interp.ir.graph import Node, Value

from .downgrades import apply_downgrades
from .nodes import ExportError, ExportNode, Unused
from .types import dtype_of, schema_name

_Item = TypeVar("_Item")
_Option = defs.OpSchema.FormalParameterOption


class OnnxNode(NamedTuple):
    """A node as one opset has it. Each attribute comes with its kind, if a schema gives that."""

    key: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, tuple[Any, int | None]]


@cache
def find_schema(key: str, opset: int) -> defs.OpSchema | None:
    domain, _, name = key.rpartition("::")
    try:
        return defs.get_schema(name, opset, domain)
    except defs.SchemaError:
        return None


def convert_without_schema(node: Node) -> OnnxNode:
    export = ExportNode.of(node)
    outputs = [None if isinstance(value, Unused) else value for value in export.outputs]
    attributes: dict[str, Any] = {name: (value, None) for name, value in export.attributes.items()}
    return OnnxNode(export.key, export.inputs, _trimmed(outputs) or [*export.outputs], attributes)


def convert(node: Node, opset: int, loaded: int) -> OnnxNode:
    """Convert `node` to `opset`, or raise `ExportError`. `loaded` is the opset of its file."""
    export = ExportNode.of(node)
    apply_downgrades(export, opset, loaded)
    schema = find_schema(export.key, opset)
    if schema is None or schema.deprecated:
        raise ExportError("ONNX has no such operator")
    inputs, outputs = _trimmed(export.inputs), _outputs(export, schema)
    inputs += [None] * (schema.min_input - len(inputs))
    if len(inputs) > schema.max_input or len(outputs) > schema.max_output:
        raise ExportError(
            f"it has at most {schema.max_input} inputs and {schema.max_output} outputs"
        )
    pairs = [*formal_pairs(schema.inputs, inputs), *formal_pairs(schema.outputs, outputs)]
    _require_types(pairs)
    original = find_schema(export.key, loaded)
    is_older = original is not None and original.since_version > opset
    if is_older and any(dtype_of(value.type) is None for _, value in pairs):
        raise ExportError("it may need the types of a later opset")
    return OnnxNode(export.key, inputs, outputs, _attributes(export, schema))


def formal_pairs(
    formals: Sequence[Any], values: Sequence[_Item | None]
) -> Iterator[tuple[Any, _Item]]:
    """Yield each present value with the schema's parameter for it. The last is variadic."""
    for index, value in enumerate(values):
        if value is not None and formals:
            yield formals[min(index, len(formals) - 1)], value


def _trimmed(values: Sequence[Value | None]) -> list[Value | None]:
    count = max((index + 1 for index, value in enumerate(values) if value), default=0)
    return list(values[:count])


def _outputs(export: ExportNode, schema: defs.OpSchema) -> list[Value | None]:
    needed = [
        value
        for index, (formal, value) in enumerate(formal_pairs(schema.outputs, export.outputs))
        if not isinstance(value, Unused)
        or export.gives_all_outputs
        or (formal.option != _Option.Optional and index < schema.max_output)
    ]
    return _trimmed([v if v in needed else None for v in export.outputs]) or [export.outputs[0]]


def _require_types(pairs: list[tuple[Any, Value]]) -> None:
    bound: dict[str, str] = {}
    for formal, value in pairs:
        if (name := schema_name(value.type)) is None:
            continue
        if name not in formal.types:
            raise ExportError(f"its {formal.name} cannot be a {name}")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, name) != name:
            raise ExportError(f"its {formal.name} must be a {bound[formal.type_str]}, not a {name}")


def _attributes(export: ExportNode, schema: defs.OpSchema) -> dict[str, tuple[Any, int | None]]:
    known: dict[str, Any] = schema.attributes
    given = {name: getattr(export.op, name) for name in known if known[name].required}
    for name, value in export.attributes.items():
        is_omissible = name not in known or (isinstance(value, tuple) and not value)
        if is_omissible and _is_default(value, getattr(type(export.op), name, None)):
            continue
        if name not in known:
            raise ExportError(f"it has no attribute {name}")
        given[name] = value
    return {name: (value, known[name].type.value) for name, value in given.items()}


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, float) and isinstance(default, float):
        return np.float32(value) == np.float32(default)
    return default is not None and np.array_equal(value, default)
