"""ONNX Runtime's Python interface, on interp. `docs/onnxruntime.md` lists what it has."""

import sys
import warnings

from interp.onnxruntime import capi
from interp.onnxruntime.binding import IOBinding
from interp.onnxruntime.capi import _pybind_state, onnxruntime_inference_collection  # noqa: F401
from interp.onnxruntime.descriptions import ModelMetadata, NodeArg
from interp.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from interp.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from interp.onnxruntime.session import InferenceSession
from interp.onnxruntime.values import OrtValue

__version__ = "1.32.0"
"""The release whose interface this follows, since libraries compare it."""
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def install() -> None:
    """From now on, `import onnxruntime` gives this package in this process."""
    if sys.modules.get("onnxruntime") not in (None, sys.modules[__name__]):
        message = "onnxruntime is imported already, and modules that have imported it keep it"
        warnings.warn(message, stacklevel=2)
    for name in list(sys.modules):
        if name.partition(".")[0] == "onnxruntime":
            del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{__name__}."):
            sys.modules[name.removeprefix("interp.")] = module


def get_version_string() -> str:
    return __version__


def _without_effect(*arguments: object, **options: object) -> None:
    """interp writes no log, sends no telemetry, and finds its libraries itself."""


set_default_logger_severity = set_default_logger_verbosity = _without_effect
disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
