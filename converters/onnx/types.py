"""ONNX's element types and type declarations."""

from interp.ir.dims import Dim, symbol, unknown_dim
from interp.ir.dtypes import DType, dtype_named
from interp.ir.types import (
    UNKNOWN,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    without_shape,
)
from interp.support.errors import UnsupportedError
from interp.support.limits import RANK

from .proto import pb, text

_DTYPES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
    *("float6_e2m3fn", "float6_e3m2fn"),
)
DTYPE_NAMES = dict(enumerate(_DTYPES, start=1))


def read_dtype(code: int) -> DType:
    if code not in DTYPE_NAMES:
        raise UnsupportedError(f"has the unknown element type {code}")
    return dtype_named(DTYPE_NAMES[code])


def read_type(proto: pb.TypeProto, name: str | None = None) -> Type:
    """Convert a declared type. Given the value's `name`, an unnamed axis 2 is called `name_2`."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        if not tensor.elem_type:
            return UNKNOWN
        dims = _read_dims(tensor.shape, name) if tensor.HasField("shape") else None
        return TensorType(read_dtype(tensor.elem_type), dims)
    if kind == "sequence_type":
        # Files rarely mean the shape that they declare for items, so nothing may rely on it.
        return SequenceType(without_shape(read_type(proto.sequence_type.elem_type)))
    if kind == "optional_type":
        return OptionalType(read_type(proto.optional_type.elem_type))
    if kind == "map_type":
        return MapType(read_dtype(proto.map_type.key_type), read_type(proto.map_type.value_type))
    return UNKNOWN


def _read_dims(shape: pb.TensorShapeProto, name: str | None) -> list[Dim]:
    RANK.require(len(shape.dim))
    dims: list[Dim] = []
    for axis, dim in enumerate(shape.dim):
        label = text(dim.dim_param).strip()
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        elif name is None:
            dims.append(unknown_dim())
        else:
            nameless = label in ("", "-1", "None") or label.startswith("?")
            dims.append(symbol(f"{name.lstrip('?')}_{axis}" if nameless else label))
    return dims
