"""Kernel launches through the CUDA driver. CuPy's cannot let a kernel overlap the one before it."""

import ctypes
from collections.abc import Callable
from ctypes import byref
from typing import Any, NamedTuple

from interp.backends.cuda.libraries.library import Library

SIGNATURES = {"cuFuncSetAttribute": "* int int", "cuLaunchKernelEx": "* * * *"}
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6

_FIRST_OVERLAPPING_CARD, _FIRST_OVERLAPPING_DRIVER = 90, 12030
"""Older drivers cannot capture such launches in a graph."""


class Grid(NamedTuple):
    """The size of a launch."""

    blocks: int
    threads: int
    shared_bytes: int = 0


class LaunchAttribute(ctypes.Structure):
    _fields_ = [("id", ctypes.c_int), ("pad", ctypes.c_int), ("value", ctypes.c_int * 16)]


class LaunchConfig(ctypes.Structure):
    _fields_ = [
        ("gridDim", ctypes.c_uint * 3),
        ("blockDim", ctypes.c_uint * 3),
        ("sharedMemBytes", ctypes.c_uint),
        ("hStream", ctypes.c_void_p),
        ("attrs", ctypes.POINTER(LaunchAttribute)),
        ("numAttrs", ctypes.c_uint),
    ]


class Driver(Library):
    """The driver's library, as one card uses it."""

    def __init__(self, capability: int, version: int) -> None:
        super().__init__("cuda", SIGNATURES, "cuGetErrorString")
        self.overlaps = (
            capability >= _FIRST_OVERLAPPING_CARD and version >= _FIRST_OVERLAPPING_DRIVER
        )
        """Whether launches are programmatic: see `await_earlier_kernels` in the kernels."""
        self._shared_limits: dict[int, int] = {}

    def explained(self, status: int) -> str:
        self._explain(status, byref(text := ctypes.c_char_p()))
        return text.value.decode() if text.value else f"status {status}"

    def prepare(self, function: int, grid: Grid, argument: Any) -> Callable[[int], None]:
        """Return what launches a kernel on a stream, with what `argument` then holds."""
        if grid.shared_bytes > self._shared_limits.get(function, 0):
            limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.call("cuFuncSetAttribute", function, limit, grid.shared_bytes)
            self._shared_limits[function] = grid.shared_bytes
        overlap = LaunchAttribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,))
        sizes = (grid.blocks, 1, 1), (grid.threads, 1, 1), grid.shared_bytes
        config = LaunchConfig(*sizes, None, ctypes.pointer(overlap), self.overlaps)
        arguments = byref(config), function, ctypes.pointer(ctypes.pointer(argument)), None
        launch_kernel = self.functions["cuLaunchKernelEx"]

        def launch(stream: int) -> None:
            config.hStream = stream
            if status := launch_kernel(*arguments):
                self.require_success("cuLaunchKernelEx", status)

        return launch
