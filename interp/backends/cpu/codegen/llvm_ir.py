"""`llvmlite.ir`, imported on first use, since lowering names microkernels but emits none."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return globals().setdefault(name, getattr(import_module("llvmlite.ir"), name))
