"""ONNX's protobuf messages.

Importing `onnx` takes longer than running most models, so only its generated module is loaded.
Readers slice a repeated field with `[:]`, since a list is several times quicker to iterate.
"""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from google.protobuf.message import DecodeError, Message

from interp.support.errors import FormatError, ModelError
from interp.support.memory import has_headroom

_GENERATED = "onnx.onnx_ml_pb2"
_Message = TypeVar("_Message", bound=Message)


def _load_generated() -> ModuleType:
    """Load the generated module under its own name, so that a later `import onnx` shares it."""
    if _GENERATED not in sys.modules:
        package = importlib.util.find_spec("onnx")
        assert package and package.origin
        path = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location(_GENERATED, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[_GENERATED] = module
    return sys.modules[_GENERATED]


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _load_generated()

__all__ = ["parse", "pb", "text"]


def parse(message: _Message, data: bytes, what: str) -> _Message:
    try:
        message.ParseFromString(data)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise ModelError("passes protobuf's fixed limit on nesting: 32 subgraphs") from error
        if "alloc" in str(error) or not has_headroom(len(data)):
            raise MemoryError("protobuf cannot hold its contents") from error
        raise FormatError(f"is not {what}, or is cut short or damaged") from error
    return message


def text(field: str | bytes) -> str:
    """Decode a string field. Protobuf returns bytes where it is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="surrogateescape")
