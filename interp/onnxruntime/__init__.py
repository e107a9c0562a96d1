"""ONNX Runtime's Python interface, on interp. `docs/onnxruntime.md` lists what it has."""

from interp.onnxruntime import capi
from interp.onnxruntime.binding import IOBinding
from interp.onnxruntime.descriptions import VERSION, ModelMetadata, NodeArg
from interp.onnxruntime.installing import install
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

__version__ = VERSION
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


def get_version_string() -> str:
    return __version__


def _without_effect(*arguments: object, **options: object) -> None:
    """Do nothing: interp writes no log, sends no telemetry, and finds its libraries itself."""


set_default_logger_severity = set_default_logger_verbosity = _without_effect
disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
