"""Paddle's element types."""

from interp.ir.dtypes import DType, dtype_named
from interp.support.errors import UnsupportedError

_BY_CODE = {
    **dict(enumerate(("bool", "int16", "int32", "int64", "float16", "float32", "float64"))),
    **dict(enumerate(("uint8", "int8", "bfloat16", "complex64", "complex128"), start=20)),
    **dict(enumerate(("float8_e4m3fn", "float8_e5m2"), start=32)),
    **dict(enumerate(("uint16", "uint32", "uint64"), start=36)),
}
DTYPE_CODES = {name: code for code, name in _BY_CODE.items()}
_UNSET = (-1, "", "Undefined(ALL_DTYPE)", "Undefined")


def is_unset(stored: object) -> bool:
    return stored in _UNSET


def read_dtype(stored: object) -> DType:
    """Return the dtype that ProgramDesc gives as a number, or PIR by name."""
    name = _BY_CODE.get(stored) if isinstance(stored, int) else stored
    if not isinstance(name, str) or name not in DTYPE_CODES:
        raise UnsupportedError(f"has the unknown element type {stored!r}")
    return dtype_named(name)
