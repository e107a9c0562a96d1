"""Attribute messages as Python values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from interp.ir.dtypes import FLOAT32, INT64, STRING, Array, DType
from interp.ir.errors import ModelError, UnsupportedError
from interp.ops.attributes import attribute_types
from interp.ops.operator import Operator

from .proto import pb, text
from .tensors import TensorReader
from .types import read_dtype, read_type

_Kind = pb.AttributeProto
_READERS: dict[int, Callable[[pb.AttributeProto, TensorReader], object]] = {
    _Kind.FLOAT: lambda a, _: a.f,
    _Kind.INT: lambda a, _: a.i,
    _Kind.STRING: lambda a, _: text(a.s),
    _Kind.TENSOR: lambda a, tensors: tensors.dense(a.t),
    _Kind.SPARSE_TENSOR: lambda a, tensors: tensors.sparse(a.sparse_tensor),
    _Kind.TYPE_PROTO: lambda a, _: read_type(a.tp),
    _Kind.FLOATS: lambda a, _: tuple(a.floats),
    _Kind.INTS: lambda a, _: tuple(a.ints),
    _Kind.STRINGS: lambda a, _: tuple(map(text, a.strings)),
    _Kind.TENSORS: lambda a, tensors: tuple(map(tensors.dense, a.tensors)),
}
_CONSTANT_DTYPES: dict[str, DType | None] = {
    **dict.fromkeys(("value", "sparse_value")),
    **dict.fromkeys(("value_float", "value_floats"), FLOAT32),
    **dict.fromkeys(("value_int", "value_ints"), INT64),
    **dict.fromkeys(("value_string", "value_strings"), STRING),
}


def read_attribute(proto: pb.AttributeProto, tensors: TensorReader) -> object:
    """Any attribute but a subgraph."""
    if proto.type not in _READERS:
        raise UnsupportedError(f"has the attribute {text(proto.name)}, of an unsupported kind")
    return _READERS[proto.type](proto, tensors)


def with_dtypes(cls: type[Operator], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn ONNX's codes into dtypes where `cls` asks for one. The code 0 stands for none."""
    hints, converted = attribute_types(cls), dict(attributes)
    for name, value in attributes.items():
        if hints.get(name) == DType and isinstance(value, int):
            converted[name] = read_dtype(value) if value else None
    return {name: value for name, value in converted.items() if value is not None}


def constant_of(attributes: Mapping[str, Any]) -> Array:
    """The tensor that a Constant node holds."""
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
