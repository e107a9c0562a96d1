"""A model's memory on the GPU: constants, the arena and outputs."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from interp.backends.cuda.device import Device, DeviceArray, Pointer
from interp.ir.dtypes import UINT8, Array, DType
from interp.ir.types import Data
from interp.runtime.backend import Layout, Memory, Resident, Types
from interp.support.retention import LEAST_RELEASED, Retention


@dataclass
class Upload:
    """A host array's copy on the device. The original is held so that its address stays unique."""

    original: Array
    copy: DeviceArray


class Arena(NamedTuple):
    start: Pointer
    copies: dict[int, DeviceArray]
    """The dense device copies that kernels needed of given buffers, by number."""


class CudaMemory(Memory):
    """The constants, which programs share, and one arena, which runs use one after the other."""

    alignment = 256  # Enough for every kernel of the libraries.

    def __init__(self, device: Device) -> None:
        self.device = device
        self._uploads: WeakValueDictionary[Hashable, Upload] = WeakValueDictionary()
        self._arena: Pointer = None
        self._capacity, self._retention = -1, Retention()

    def upload(self, array: Array) -> Upload:
        """Return a constant's copy on the device, which lasts as long as someone holds it."""
        key = array.ctypes.data, array.dtype, array.shape, array.strides
        with self.device.acquired():
            if (found := self._uploads.get(key)) is None:
                found = self._uploads[key] = Upload(array, self.device.upload_persistent(array))
        return found

    def resident(self, array: Array) -> Resident:
        upload = self.upload(array)
        return Resident(array, upload.copy.data.ptr, upload)

    def outputs(self, types: Types, is_self_contained: bool) -> Callable[[], list[Data]]:
        device = self.device
        sized = [(math.prod(shape) * dtype.itemsize, dtype, shape) for shape, dtype in types]
        return lambda: [device.array(device.allocate(n), dtype, shape) for n, dtype, shape in sized]

    def borrow_arena(self, layout: Layout, needed: int | None) -> Arena:
        """Return the arena, which moves to grow, and to shrink after a streak of small runs."""
        size = layout.total
        if self._retention.should_release(self._capacity, size) or size > self._capacity:
            dropped, self._arena, self._capacity = self._capacity, None, -1
            if dropped >= LEAST_RELEASED:
                self.device.release_unused()
            self._arena, self._capacity = self.device.allocate_persistent(size), size
        return Arena(self._arena, {})

    def dense(self, array: Data) -> Data:
        is_host = isinstance(array, np.ndarray)
        return np.asarray(array, order="C") if is_host else self.device.dense(array)

    def view(self, base: Data, dtype: DType, shape: Any, strides: Any, offset: int) -> Data:
        if isinstance(base, np.ndarray):
            return np.ndarray(shape, dtype, base.reshape(-1).view(UINT8), offset, strides)
        start = base.start if isinstance(base, Arena) else base.data
        return self.device.array(start + offset, dtype, shape, strides)

    def detached(self, data: Data, arena: Arena) -> Data:
        return self.device.detached([arena.start.mem.ptr], data)
