"""The engine under test: interp, or any module with ONNX's backend interface."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import onnx

from interp.backends import require_device
from interp.ir.dtypes import Array
from interp.ir.types import MAX_TRACKED, Data, Type
from interp.model.loading import load
from interp.model.model import Model
from interp.support.errors import DeviceError, Error


@dataclass(frozen=True)
class Settings:
    backend: str | None = None
    """`module` or `module:attribute`. None is interp, through its own API."""
    device: str = "cpu"
    threads: int | None = None
    optimize: bool = True
    precision: str = "float32"
    constants: bool = False
    gradients: bool = False

    def load(self, model: onnx.ModelProto) -> Model:
        return load(
            model, self.device, self.threads, optimize=self.optimize, precision=self.precision
        )

    @property
    def is_interp(self) -> bool:
        return self.backend is None or self.backend.partition(":")[0] == "interp.backend"

    @property
    def infers_shapes(self) -> bool:
        return self.backend is None and not self.gradients


@dataclass(frozen=True)
class Answer:
    outputs: Sequence[Data]
    inferred: Sequence[Type] | None = None
    """The outputs' types as the engine foresaw them, if it can."""


class Engine(Protocol):
    def answer(self, model: onnx.ModelProto, inputs: dict[str, Data]) -> Answer: ...


def make_engine(settings: Settings) -> Engine:
    """An engine or device that is missing fails here, once, and not in every case."""
    if settings.backend is None:
        return _Interp(settings)
    return _Backend(settings.backend, settings.device.upper())


class _Interp:
    def __init__(self, settings: Settings) -> None:
        require_device(settings.device)
        self._settings = settings

    def answer(self, model: onnx.ModelProto, inputs: dict[str, Data]) -> Answer:
        loaded = self._settings.load(model)
        results = loaded.run(inputs)
        shapes = {
            info.name: inputs[info.name].shape
            for index, info in enumerate(loaded.inputs)
            if info.dtype is not None and info.name in inputs
            if not _is_shape_like(inputs[info.name], index)
        }
        inferred = loaded.infer_shapes(inputs | shapes)
        names = [output.name for output in model.graph.output]
        return Answer([results[name] for name in names], [inferred[name].type for name in names])


def _is_shape_like(array: Array, position: int) -> bool:
    """A scalar, a short row of integers, or a short row beside the data, such as scales."""
    is_short_row = array.ndim == 1 and array.size <= MAX_TRACKED
    return array.ndim == 0 or (is_short_row and (position > 0 or array.dtype.kind == "i"))


class _Backend:
    def __init__(self, name: str, device: str) -> None:
        module, _, attribute = name.partition(":")
        sys.path.append(str(Path.cwd()))
        try:
            path = filter(None, attribute.split("."))
            self._backend: Any = reduce(getattr, path, import_module(module))
        except Exception as error:  # Importing runs the module, which may raise anything.
            raise Error(f"the backend {name} cannot be imported: {error}") from error
        if not hasattr(self._backend, "prepare"):
            raise Error(f"{name} is not an ONNX backend: it has no `prepare`")
        if not getattr(self._backend, "supports_device", bool)(device):
            raise DeviceError(f"the backend {name} does not support the device {device}")
        self._device = device

    def answer(self, model: onnx.ModelProto, inputs: dict[str, Data]) -> Answer:
        return Answer(list(self._backend.prepare(model, self._device).run(list(inputs.values()))))
