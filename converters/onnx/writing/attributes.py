"""Python values as attribute messages."""

from typing import Any

import numpy as np

from interp.ir.dtypes import STRING

from ..proto import pb
from .tensors import encode_text, write_tensor
from .types import dtype_code, write_type

_Kind = pb.AttributeProto


def write_attribute(proto: pb.AttributeProto, value: Any, kind: int | None) -> None:
    """Write any attribute but a subgraph. `kind` is the schema's, where there is one."""
    if isinstance(value, np.dtype):
        value = dtype_code(value)
    proto.type = kind or _kind_of(value)  # type: ignore[assignment]
    match proto.type:
        case _Kind.INT:
            proto.i = int(value)
        case _Kind.FLOAT:
            proto.f = float(value)
        case _Kind.STRING:
            proto.s = encode_text(value)
        case _Kind.INTS:
            proto.ints.extend(map(int, value))
        case _Kind.FLOATS:
            proto.floats.extend(map(float, value))
        case _Kind.STRINGS:
            proto.strings.extend(map(encode_text, value))
        case _Kind.TENSOR:
            write_tensor(proto.t, value)
        case _:
            write_type(proto.tp, value, symbols=False)


def _kind_of(value: object) -> int:
    if isinstance(value, str):
        return _Kind.STRING
    array = np.asarray(value)
    if array.dtype == STRING or array.dtype.kind == "U":
        return _Kind.STRINGS
    if array.dtype.kind == "f" and array.size:
        return _Kind.FLOATS if array.ndim else _Kind.FLOAT
    return _Kind.INTS if array.ndim else _Kind.INT
