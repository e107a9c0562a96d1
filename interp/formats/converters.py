"""The table of converters. Each is imported by name, when a file of its format is met."""

import re
from importlib import import_module
from typing import Any

_CONVERTERS = {
    "onnx": "interp.converters.onnx",
    "onnx-writer": "interp.converters.onnx.writing",
    "paddle": "interp.converters.paddle",
}

HEAD_BYTES = 256
LFS_POINTER = b"version https://git-lfs"
_PADDLE = re.compile(
    rb"""\n[\x80-\xff]*[\0-\x7f]\x08\0\x10  # a ProgramDesc's block 0
    | [\xef\xbb\xbf\xff\xfe\0\s]*\{[\0\s]*"  # PIR, which is JSON, in any encoding
    | [ -~\s]*"base_code"  # PIR after other text, which makes it bad JSON
    | \0{4}[\0-\x08]\0{7}  # a parameter's record
    | \x80[\x02-\x05]  # a pickle of weights, which that converter refuses with advice
    """,
    re.VERBOSE,
)


def format_of(head: bytes) -> str:
    """Return a file's format from its first bytes. ONNX has no signature, so it is the default."""
    return "paddle" if _PADDLE.match(head) else "onnx"


def converter(format_name: str) -> Any:
    return import_module(_CONVERTERS[format_name])
