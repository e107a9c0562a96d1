"""The messages of a ProgramDesc, as far as inference needs them.

Their descriptor pool is private, so they never clash with an imported Paddle's.
Enums are declared as integers and names as strings, which is the same on the wire.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from interp.support.errors import ModelError

_PACKAGE = "interp.paddle"
_MESSAGES = {  # number: "type name", where `*` marks a repeated field
    "Program": {1: "Block* blocks", 4: "Version version"},
    "Version": {1: "int64 number"},
    "Block": {1: "int32 index", 2: "int32 parent", 3: "Variable* variables", 4: "Op* ops"},
    "Variable": {1: "string name", 2: "Type type", 3: "bool persistable"},
    "Type": {1: "int32 kind", 2: "Tensor selected_rows", 3: "Dense dense", 4: "Dense array"},
    "Dense": {1: "Tensor tensor", 2: "int32 lod_level"},
    "Tensor": {1: "int32 dtype", 2: "int64* dims"},
    "Op": {1: "Slot* inputs", 2: "Slot* outputs", 3: "string type", 4: "Attribute* attributes"},
    "Slot": {1: "string name", 2: "string* variables"},
    "Attribute": {
        1: "string name",
        2: "int32 kind",
        3: "int32 int32",
        4: "float float",
        5: "string string",
        6: "int32* int32s",
        7: "float* floats",
        8: "string* strings",
        10: "bool bool",
        11: "bool* bools",
        12: "int32 block",
        13: "int64 int64",
        14: "int32* blocks",
        15: "int64* int64s",
        16: "double* doubles",
        17: "string variable",
        18: "string* variables",
        19: "double double",
        20: "Scalar scalar",
        21: "Scalar* scalars",
    },
    "Scalar": {1: "int32 kind", 2: "bool bool", 3: "int64 int", 4: "double float", 5: "Pair pair"},
    "Pair": {1: "double real", 2: "double imaginary"},
}


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"))


def parse(name: str, data: bytes, what: str) -> Any:
    try:
        return message_class(name).FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"is not {what}, or is cut short or damaged") from error


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", package=_PACKAGE)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            _declare(message.field.add(number=number), *declaration.split())
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _declare(field: Any, kind: str, name: str) -> None:
    field.name = name
    field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
    kind = kind.removesuffix("*")
    if kind in _MESSAGES:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
