"""The table of suites. `--help` reads it, so each imports its cases only when it is asked for."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

    from .cases import Case


class Suite(NamedTuple):
    summary: str
    module: str
    """A module of this package whose `suite_folder(name)` gives the cases' folder, or None."""
    is_onnx: bool = True
    """Otherwise only interp can run it, and the module's `suite_cases(name)` gives the cases."""


SUITES = {
    "node": Suite("one operator each, with its expanded forms", "onnx_suites"),
    "simple": Suite("small models", "onnx_suites"),
    "light": Suite("image classifiers with constant weights", "onnx_suites"),
    "pytorch-converted": Suite("layers exported from PyTorch (onnx 1.23)", "onnx_suites"),
    "pytorch-operator": Suite("operators exported from PyTorch (onnx 1.23)", "onnx_suites"),
    "paddle": Suite("Paddle's classic shape rules", "paddle_suite", is_onnx=False),
}


def suite_folder(name: str) -> Path | None:
    """Where the suite's cases are. None if what is installed lacks them."""
    return _module(name).suite_folder(name)


def suite_cases(name: str) -> list[Case]:
    return _module(name).suite_cases(name)


def _module(name: str) -> Any:
    return import_module(f"{__package__}.{SUITES[name].module}")
