"""`OrtValue`: an array on some device."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from interp.backends import require_device
from interp.formats.converters import converter
from interp.ir.dtypes import DType, dtype_name, dtype_named
from interp.ir.types import TensorType, type_of
from interp.onnxruntime.descriptions import type_name
from interp.support.errors import InputError

_DLPACK_CPU = 1


class OrtValue:
    def __init__(self, data: Any) -> None:
        self.data = data
        """A NumPy or CuPy array, or what a run gives for another kind of value."""

    @staticmethod
    def ortvalue_from_numpy(array: Any, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """Wrap an array. On the CPU the value shares its memory."""
        return OrtValue(to_device(array, device_type, device_id))

    @staticmethod
    def from_dlpack(data: Any) -> "OrtValue":
        is_on_host = data.__dlpack_device__()[0] == _DLPACK_CPU
        return OrtValue(_array_module("cpu" if is_on_host else "cuda").from_dlpack(data))

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Any, onnx_element_type: int) -> "OrtValue":
        return OrtValue(data.view(element_dtype(onnx_element_type)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        with _current_device(device_type, device_id):
            return OrtValue(
                _array_module(device_type).zeros(tuple(shape), element_dtype(element_type))
            )

    def numpy(self) -> Any:
        return self.data.get() if self.device_name() == "cuda" else self.data

    def update_inplace(self, data: Any) -> None:
        new = data.data if isinstance(data, OrtValue) else np.asarray(data)
        if (new.size, new.dtype) != (self.data.size, self.data.dtype):
            own, other = (TensorType(x.dtype, x.shape) for x in (self.data, new))
            raise InputError(f"a value that is {own} cannot take {other}")
        self.data[...] = to_device(new, *self.device).reshape(self.data.shape)

    @property
    def device(self) -> tuple[str, int]:
        is_cuda = hasattr(self.data, "__cuda_array_interface__")
        return ("cuda", self.data.device.id) if is_cuda else ("cpu", 0)

    def device_name(self) -> str:
        return self.device[0]

    def shape(self) -> list[int]:
        return list(self.data.shape)

    def data_type(self) -> str:
        is_tensor = self.is_tensor()
        return type_name(TensorType(self.data.dtype, None) if is_tensor else type_of(self.data))

    def element_type(self) -> int:
        codes = {name: code for code, name in converter("onnx").DTYPE_NAMES.items()}
        return codes[dtype_name(self.data.dtype)]

    def data_ptr(self) -> int:
        return self.data.data.ptr if self.device_name() == "cuda" else self.data.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.data.nbytes

    def has_value(self) -> bool:
        return self.data is not None

    def is_tensor(self) -> bool:
        return hasattr(self.data, "dtype")

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()


def element_dtype(element_type: Any) -> DType:
    if isinstance(element_type, int):
        return dtype_named(converter("onnx").DTYPE_NAMES[element_type])
    return np.dtype(element_type)


def to_device(data: Any, device_type: str, device_id: int) -> Any:
    """Return `data` on a device, copied only if it lies elsewhere. Only numbers go to a GPU."""
    if device_type == "cpu" or not hasattr(data, "dtype") or data.dtype.hasobject:
        return OrtValue(data).numpy()
    with _current_device(device_type, device_id):
        return _array_module(device_type).asarray(data)


def at_address(
    address: int, shape: Sequence[int], element_type: Any, device_type: str, device_id: int
) -> OrtValue:
    """Wrap memory that the caller owns, and keeps alive."""
    dtype, shape = element_dtype(element_type), tuple(shape)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or (size and not address):
        raise InputError("only numbers can be bound by an address, which must not be 0")
    if device_type == "cpu":
        buffer = memoryview((ctypes.c_char * size).from_address(address))
        return OrtValue(np.ndarray(shape, dtype, buffer))
    cupy = _array_module(device_type)
    memory = cupy.cuda.UnownedMemory(address, size, None, device_id)
    return OrtValue(cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0)))


def _array_module(device_type: str) -> Any:
    require_device(device_type)
    return np if device_type == "cpu" else import_module("cupy")


def _current_device(device_type: str, device_id: int) -> AbstractContextManager[Any]:
    return (
        nullcontext() if device_type == "cpu" else _array_module(device_type).cuda.Device(device_id)
    )
