"""interp: a fast model interpreter that you can read. `docs/python.md` lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING

from interp.support import forking as _forking  # noqa: F401 - it guards the imports below.
from interp.support.errors import DeviceError as DeviceError
from interp.support.errors import Error as Error
from interp.support.errors import InputError as InputError
from interp.support.errors import ModelError as ModelError
from interp.support.errors import ShapeError as ShapeError
from interp.support.errors import UnsupportedError as UnsupportedError
from interp.support.memory import reporting_oom as _reporting_oom

if TYPE_CHECKING:
    from interp import functions as functions
    from interp.model.building import build as build
    from interp.model.custom import custom_op as custom_op
    from interp.model.interface import ValueInfo as ValueInfo
    from interp.model.loading import load as load
    from interp.model.lod import LoDArray as LoDArray
    from interp.model.model import Model as Model
    from interp.model.stream import Stream as Stream
    from interp.ops.tensor import Tensor as Tensor
    from interp.ops.tensor import full as full
    from interp.support.deadline import RunTimeoutError as RunTimeoutError
    from interp.tools.batch.driver import run_batch as run_batch
    from interp.tools.classes import top_classes as top_classes
    from interp.tools.debugging.compare import compare as compare
    from interp.tools.debugging.finite import check_finite as check_finite
    from interp.tools.generation.generator import Generator as Generator
    from interp.tools.inspection.inspection import inspect as inspect
    from interp.tools.profiling.profile import profile as profile
    from interp.tools.reading.arguments import read_inputs as read_inputs
    from interp.tools.training.optimizers import SGD as SGD
    from interp.tools.training.optimizers import AdamW as AdamW
    from interp.tools.training.trainer import Trainer as Trainer

__version__ = "0.1.0"

_MODULES = {
    "load": "model.loading",
    "LoDArray": "model.lod",
    "Model": "model.model",
    "Stream": "model.stream",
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
    "Generator": "tools.generation.generator",
    "Trainer": "tools.training.trainer",
    "SGD": "tools.training.optimizers",
    "AdamW": "tools.training.optimizers",
}

if not TYPE_CHECKING:
    _ERRORS = "DeviceError", "Error", "InputError", "ModelError", "ShapeError", "UnsupportedError"
    __all__ = [*_ERRORS, *_MODULES, "functions"]  # noqa: PLE0604

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that `interp --help` starts at once."""
        with _reporting_oom(f"importing interp.{name}"):
            if name in ("backend", "functions", "onnxruntime"):
                return import_module(f"interp.{name}")
            if name in _MODULES:
                return getattr(import_module(f"interp.{_MODULES[name]}"), name)
        raise AttributeError(f"module 'interp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        """List the public names for completion, before they are imported."""
        return [*__all__, "__version__"]
