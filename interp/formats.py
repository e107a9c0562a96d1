"""The table of converters. Each is imported by name, when a file of its format is met."""

from importlib import import_module
from typing import Any

_CONVERTERS = {"onnx": "interp.converters.onnx"}


def converter(format_name: str) -> Any:
    return import_module(_CONVERTERS[format_name])
