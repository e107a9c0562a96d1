"""interp: a fast model interpreter that you can read. `docs/python.md` lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING

from interp.support import forking as _forking  # noqa: F401 - it guards the imports below.
from interp.support.errors import (
    DeviceError,
    Error,
    InputError,
    ModelError,
    ShapeError,
    UnsupportedError,
)
from interp.support.memory import reporting_shortage as _reporting_shortage

if TYPE_CHECKING:
    from interp import functions
    from interp.model.building import build
    from interp.model.custom import custom_op
    from interp.model.interface import ValueInfo
    from interp.model.loading import load
    from interp.model.lod import LoDArray
    from interp.model.model import Model
    from interp.ops.tensor import Tensor, full
    from interp.support.deadline import RunTimeoutError
    from interp.tools.batch.driver import run_batch
    from interp.tools.classes import top_classes
    from interp.tools.debugging.compare import compare
    from interp.tools.debugging.finite import check_finite
    from interp.tools.inspection.inspection import inspect
    from interp.tools.profiling.profile import profile
    from interp.tools.reading.arguments import read_inputs
    from interp.tools.training.optimizers import SGD, AdamW
    from interp.tools.training.trainer import Trainer

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "AdamW",
    "DeviceError",
    "Error",
    "InputError",
    "LoDArray",
    "Model",
    "ModelError",
    "RunTimeoutError",
    "ShapeError",
    "Tensor",
    "Trainer",
    "UnsupportedError",
    "ValueInfo",
    "build",
    "check_finite",
    "compare",
    "custom_op",
    "full",
    "functions",
    "inspect",
    "load",
    "profile",
    "read_inputs",
    "run_batch",
    "top_classes",
]

_HOMES = {
    "load": "model.loading",
    "LoDArray": "model.lod",
    "Model": "model.model",
    "ValueInfo": "model.interface",
    "RunTimeoutError": "support.deadline",
    "Tensor": "ops.tensor",
    "full": "ops.tensor",
    "custom_op": "model.custom",
    "build": "model.building",
    "read_inputs": "tools.reading.arguments",
    "inspect": "tools.inspection.inspection",
    "profile": "tools.profiling.profile",
    "check_finite": "tools.debugging.finite",
    "compare": "tools.debugging.compare",
    "top_classes": "tools.classes",
    "run_batch": "tools.batch.driver",
    "Trainer": "tools.training.trainer",
    "SGD": "tools.training.optimizers",
    "AdamW": "tools.training.optimizers",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `interp --help` starts at once."""
        with _reporting_shortage(f"importing interp.{name}"):
            if name in ("backend", "functions", "onnxruntime"):
                return import_module(f"interp.{name}")
            if name in _HOMES:
                return getattr(import_module(f"interp.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'interp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        """Completion offers the public names before they are imported."""
        return [*__all__, "__version__"]
