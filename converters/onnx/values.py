"""Run-time values in `.pb` files, as ONNX's test data holds them."""

from typing import Any

from interp.ir.types import Data, MapType, OptionalType, SequenceType, Type

from .proto import parse, pb, text
from .tensors import TensorReader


def read_value(data: bytes, type_: Type) -> Data:
    """Decode a `.pb` file. The bytes do not say which message they are, so `type_` must."""
    if not isinstance(type_, SequenceType | OptionalType | MapType):
        return TensorReader().dense(parse(pb.TensorProto(), data, "an ONNX tensor"))
    import onnx

    if isinstance(type_, SequenceType):
        return _sequence(parse(onnx.SequenceProto(), data, "an ONNX sequence"))
    if isinstance(type_, MapType):
        return _map(parse(onnx.MapProto(), data, "an ONNX map"))
    return _optional(parse(onnx.OptionalProto(), data, "an ONNX optional"))


def _sequence(proto: Any) -> list[Data]:
    return [
        *map(TensorReader().dense, proto.tensor_values),
        *map(TensorReader().sparse, proto.sparse_tensor_values),
        *map(_sequence, proto.sequence_values),
        *map(_map, proto.map_values),
        *map(_optional, proto.optional_values),
    ]


def _map(proto: Any) -> dict[int | str, Data]:
    keys = [*proto.keys, *map(text, proto.string_keys)]
    return {key: item.item() for key, item in zip(keys, _sequence(proto.values), strict=False)}


def _optional(proto: Any) -> Data:
    readers: dict[str, Any] = {
        "tensor_value": TensorReader().dense,
        "sparse_tensor_value": TensorReader().sparse,
        "sequence_value": _sequence,
        "map_value": _map,
        "optional_value": _optional,
    }
    present = (read(getattr(proto, key)) for key, read in readers.items() if proto.HasField(key))
    return next(present, None)
