"""Attribute messages as Python values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, STRING, Array, DType
from interp.ops.attributes import attribute_types
from interp.ops.operator import Operator
from interp.support.errors import ModelError, UnsupportedError
from interp.support.limits import RANK

from .proto import pb, text
from .tensors import TensorReader
from .types import read_dtype, read_type

_Kind = pb.AttributeProto
_READERS: dict[int, tuple[str, Callable[[Any, TensorReader], object]]] = {
    _Kind.FLOAT: ("f", lambda value, _: value),
    _Kind.INT: ("i", lambda value, _: value),
    _Kind.STRING: ("s", lambda value, _: text(value)),
    _Kind.TENSOR: ("t", lambda value, tensors: tensors.dense(value)),
    _Kind.SPARSE_TENSOR: ("sparse_tensor", lambda value, tensors: tensors.sparse(value)),
    _Kind.TYPE_PROTO: ("tp", lambda value, _: read_type(value)),
    _Kind.FLOATS: ("floats", lambda values, _: tuple(values)),
    _Kind.INTS: ("ints", lambda values, _: tuple(values)),
    _Kind.STRINGS: ("strings", lambda values, _: tuple(map(text, values))),
    _Kind.TENSORS: ("tensors", lambda values, tensors: tuple(map(tensors.dense, values))),
}
"""The field that holds each kind of value, and how it is read."""
_LABELS = {"name", "type", "doc_string", "ref_attr_name"}
_CONSTANT_DTYPES: dict[str, DType | None] = {
    **dict.fromkeys(("value", "sparse_value")),
    **dict.fromkeys(("value_float", "value_floats"), FLOAT32),
    **dict.fromkeys(("value_int", "value_ints"), INT64),
    **dict.fromkeys(("value_string", "value_strings"), STRING),
}
_RANKS = ("counter_rank", "condition_rank")
LOOP_ATTRIBUTES = (*_RANKS, "replays")
"""The attributes of loops that only the IR has."""


def read_attribute(proto: pb.AttributeProto, tensors: TensorReader) -> object:
    """Return the value of any attribute but a subgraph."""
    name, read = _READERS.get(proto.type, ("", None))
    # Some writers set every field, and leave those that they do not mean at zero.
    filled = {field.name for field, value in proto.ListFields() if value} - _LABELS
    if read is None or (filled and name not in filled):
        raise ModelError(f"has the attribute {text(proto.name)}, which is of a wrong type")
    return read(getattr(proto, name), tensors)


def with_dtypes(cls: type[Operator], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn ONNX's codes into dtypes where `cls` asks for one. The code 0 stands for none."""
    hints, converted = attribute_types(cls), dict(attributes)
    for name, value in attributes.items():
        if hints.get(name) == DType and isinstance(value, int):
            converted[name] = read_dtype(value) if value else None
    return {name: value for name, value in converted.items() if value is not None}


def constant_of(attributes: Mapping[str, Any]) -> Array:
    if len(attributes) != 1 or not attributes.keys() <= _CONSTANT_DTYPES.keys():
        raise ModelError(f"needs exactly one of the attributes {', '.join(_CONSTANT_DTYPES)}")
    ((name, value),) = attributes.items()
    if _CONSTANT_DTYPES[name] is None and not isinstance(value, np.ndarray):
        raise ModelError(f"has a malformed {name}, which must be a tensor")
    try:
        array = np.asarray(value, _CONSTANT_DTYPES[name])
    except (TypeError, ValueError) as error:
        raise ModelError(f"has a malformed {name}") from error
    array.flags.writeable = False
    return array


def with_declared_ranks(
    key: str, values: dict[str, object], attributes: Mapping[str, pb.AttributeProto]
) -> dict[str, object]:
    """Add to a Loop's attributes the ranks that its body declares for its first two inputs."""
    if unknown := [name for name in LOOP_ATTRIBUTES if name in values]:
        raise UnsupportedError(f"has the unknown attribute {', '.join(unknown)}")
    inputs = attributes["body"].g.input if key == "Loop" and "body" in attributes else []
    ranks = [len(declared.type.tensor_type.shape.dim) for declared in inputs[:2]]
    RANK.require(max(ranks, default=0))
    return values | {name: rank for name, rank in zip(_RANKS, ranks, strict=False) if rank}
