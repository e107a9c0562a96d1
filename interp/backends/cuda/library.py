"""NVIDIA's shared libraries, called through ctypes."""

import ctypes
import ctypes.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from interp.support.errors import DeviceError

INSTALL_ADVICE = "in interp's folder, run pip install '.[cuda12]' or '.[cuda13]'"
TYPES: dict[str, Any] = {
    "*": ctypes.c_void_p,
    "int": ctypes.c_int,
    "long": ctypes.c_longlong,
    "size": ctypes.c_size_t,
}
"""The types of parameters, as signatures spell them. A handle is a pointer, and an enum an int."""


class Library:
    """A library whose functions return a status: 0, or one that the function `explain` names."""

    def __init__(self, name: str, signatures: Mapping[str, str], explain: str) -> None:
        library = load_library(name)
        try:
            self.functions = {function: getattr(library, function) for function in signatures}
            self._explain = getattr(library, explain)
        except AttributeError as error:
            raise DeviceError(f"NVIDIA's library {name} is too old: {error}") from error
        self._explain.argtypes, self._explain.restype = [ctypes.c_int], ctypes.c_char_p
        for function, signature in signatures.items():
            self.functions[function].argtypes = [TYPES[word] for word in signature.split()]

    def call(self, function: str, *arguments: object) -> None:
        self.require_success(function, self.functions[function](*arguments))

    def require_success(self, function: str, status: int) -> None:
        if status:
            raise DeviceError(f"{function} failed: {self._explain(status).decode()}")

    def create(self, function: str, *arguments: object) -> ctypes.c_void_p:
        """Return the handle that a function makes."""
        handle = ctypes.c_void_p()
        self.call(function, ctypes.byref(handle), *arguments)
        return handle


def fits_int(*numbers: int) -> bool:
    """Return whether all fit a C int. ctypes would truncate them in silence."""
    return max(numbers) < 1 << 31


def load_library(name: str) -> Any:
    problem = "it was not found"
    for path in _candidates(name):
        try:
            # NVRTC asks for this part by name, and not every wheel has it on the search path.
            for part in Path(path).parent.glob(f"lib{name}-builtins.so.*.*"):
                ctypes.CDLL(str(part))
            return ctypes.CDLL(path)
        except OSError as error:
            problem = str(error)
    raise DeviceError(f"NVIDIA's library {name} cannot be loaded ({problem}): {INSTALL_ADVICE}")


def _candidates(name: str) -> Iterator[str]:
    """Yield paths to try, first the one that CuPy uses, if its finder knows the library."""
    with suppress(ImportError, RuntimeError, ValueError):
        if path := import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path:
            yield path
    for folder in sys.path:
        yield from map(str, Path(folder).glob(f"nvidia/*/lib/lib{name}.so.*"))
    if path := ctypes.util.find_library(name):
        yield path
