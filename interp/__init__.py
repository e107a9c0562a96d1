"""interp: a fast model interpreter that you can read. `docs/python.md` lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING

from interp.ir.errors import (
    DeviceError,
    Error,
    InputError,
    ModelError,
    ShapeError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from interp.loading import load
    from interp.lod import LoDArray
    from interp.model import Model, ValueInfo
    from interp.ops.tensor import Tensor, full

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "LoDArray",
    "Model",
    "ModelError",
    "ShapeError",
    "Tensor",
    "UnsupportedError",
    "ValueInfo",
    "full",
    "load",
]

_HOMES = {
    "load": "loading",
    "LoDArray": "lod",
    "Model": "model",
    "ValueInfo": "model",
    "Tensor": "ops.tensor",
    "full": "ops.tensor",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `interp --help` starts at once."""
        if name == "backend":
            return import_module("interp.backend")
        if name in _HOMES:
            return getattr(import_module(f"interp.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'interp' has no attribute {name!r}")
