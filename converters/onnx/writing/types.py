"""Types as ONNX declares them."""

import re

from interp.ir.dims import Dim, is_data_dependent, symbols_of
from interp.ir.dtypes import DType, dtype_name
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

from ..proto import pb
from ..types import DTYPE_NAMES, read_dtype
from .names import valid_text

_CODES = {name: code for code, name in DTYPE_NAMES.items()}
_IR_VERSIONS = {"float8_e8m0": 12, "float8": 9, "int4": 10, "float4": 11, "int2": 13, "float6": 14}


def dtype_code(dtype: DType) -> int:
    if dtype_name(dtype) not in _CODES:
        raise UnsupportedError(f"ONNX has no element type {dtype_name(dtype)}")
    return _CODES[dtype_name(dtype)]


def dtype_of(type_: Type) -> DType | None:
    if isinstance(type_, SequenceType | OptionalType | MapType):
        return dtype_of(type_.element)
    return type_.dtype if isinstance(type_, TensorType) else None


def first_ir_version(dtype: DType) -> int:
    return next((first for part, first in _IR_VERSIONS.items() if part in dtype_name(dtype)), 0)


def schema_name(type_: Type) -> str | None:
    """Return a type's name in schemas. None if unknown, or a map, which they name in two ways."""
    if isinstance(type_, TensorType):
        return f"tensor({pb.TensorProto.DataType.Name(dtype_code(type_.dtype)).lower()})"
    if isinstance(type_, SequenceType | OptionalType) and (inner := schema_name(type_.element)):
        return f"{'seq' if isinstance(type_, SequenceType) else 'optional'}({inner})"
    return None


def only_type(names: set[str]) -> Type:
    """Return the one tensor type among a schema parameter's type `names`, or else UNKNOWN."""
    found = re.fullmatch(r"tensor\((\w+)\)", " ".join(names))
    if not found:
        return UNKNOWN
    return TensorType(read_dtype(pb.TensorProto.DataType.Value(found[1].upper())), None)


def write_type(proto: pb.TypeProto, type_: Type, *, symbols: bool) -> None:
    """Write a type. Without `symbols`, a size that is not a number is left open."""
    if isinstance(type_, TensorType):
        proto.tensor_type.elem_type = dtype_code(type_.dtype)
        if type_.dims is not None:
            proto.tensor_type.shape.SetInParent()
            for dim in type_.dims:
                _write_dim(proto.tensor_type.shape.dim.add(), dim, symbols)
    elif isinstance(type_, SequenceType):
        write_type(proto.sequence_type.elem_type, without_shape(type_.element), symbols=False)
    elif isinstance(type_, OptionalType):
        write_type(proto.optional_type.elem_type, type_.element, symbols=symbols)
    elif isinstance(type_, MapType):
        proto.map_type.key_type = dtype_code(type_.key)
        write_type(proto.map_type.value_type, type_.element, symbols=False)


def _write_dim(proto: pb.TensorShapeProto.Dimension, dim: Dim, symbols: bool) -> None:
    if isinstance(dim, int):
        proto.dim_value = dim
    elif symbols and not any(map(is_data_dependent, symbols_of([dim]))):
        proto.dim_param = valid_text(str(dim))
