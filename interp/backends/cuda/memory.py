"""The GPU's memory for runs, and moving data between the host and the device."""

import math
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from interp.backends.cuda.card import Card, DeviceArray, Memory
from interp.ir.dtypes import UINT8, Array, DType
from interp.ir.types import Data, is_array, is_sequence
from interp.runtime import backend
from interp.runtime.backend import Layout, Resident, Runner, Types
from interp.support.retention import LEAST_RELEASED, Retention


class Upload:
    """A constant's copy on the device. The original stays too, so that its address names it."""

    def __init__(self, original: Array, copy: DeviceArray) -> None:
        self.original, self.copy = original, copy


class CudaMemory(backend.Memory):
    """The weights, which programs share, and the one arena, which runs have in turn."""

    alignment = 256  # It suits every kernel of the libraries.

    def __init__(self, card: Card) -> None:
        self.card = card
        self._uploads: WeakValueDictionary[Hashable, Upload] = WeakValueDictionary()
        self._arena: Memory = None
        self._capacity, self._retention = -1, Retention()

    def upload(self, array: Array) -> Upload:
        """Return a constant's copy on the device, which lasts as long as someone holds it."""
        key = array.ctypes.data, array.dtype, array.shape, array.strides
        if (found := self._uploads.get(key)) is None:
            found = self._uploads[key] = Upload(array, self.card.keep(array))
        return found

    def resident(self, array: Array) -> Resident:
        upload = self.upload(array)
        return Resident(array, upload.copy.data.ptr, upload)

    def outputs(self, types: Types, is_self_contained: bool) -> Callable[[], list[Data]]:
        card, sizes = self.card, [math.prod(shape) * dtype.itemsize for shape, dtype in types]
        return lambda: [
            card.array(card.allocate(size), dtype, shape)
            for (shape, dtype), size in zip(types, sizes, strict=True)
        ]

    def borrow_arena(self, layout: Layout, needed: int | None) -> Memory:
        """Return the arena, which moves to grow, and to shrink after a streak of small runs."""
        size = layout.total
        if self._retention.should_release(self._capacity, size) or size > self._capacity:
            dropped, self._arena, self._capacity = self._capacity, None, -1
            if dropped >= LEAST_RELEASED:
                self.card.release_unused()
            self._arena, self._capacity = self.card.reserve(size), size
        return self._arena

    def dense(self, array: Data) -> Data:
        is_host = isinstance(array, np.ndarray)
        return np.asarray(array, order="C") if is_host else self.card.dense(array)

    def view(self, base: Data, dtype: DType, shape: Any, strides: Any, offset: int) -> Data:
        if isinstance(base, np.ndarray):
            return np.ndarray(shape, dtype, base.reshape(-1).view(UINT8), offset, strides)
        memory = base.data if self.card.holds(base) else base
        return self.card.array(memory + offset, dtype, shape, strides)

    def detached(self, data: Data, arena: Memory) -> Data:
        is_shared = self.card.holds(data) and allocation_of(data) == arena.mem.ptr
        return self.card.copy(data) if is_shared else data


def each_array(data: Data, change: Callable[[Any], Any]) -> Data:
    """`data`, with its tensors changed, also inside sequences."""
    if is_sequence(data):
        return type(data)(each_array(item, change) for item in data)
    return change(data) if is_array(data) else data


def allocation_of(array: DeviceArray) -> int:
    """Equal for views of the same memory."""
    return array.data.mem.ptr


def run_detached(
    card: Card, compute: Runner, inputs: Sequence[Data], allocations: Container[int]
) -> list[Data]:
    """Return `compute(inputs)`, with no array that lies in one of these allocations.

    A sequence holds none, and may be long. So beside one, the tensors are copied on the way in.
    """

    def detached(x: Data) -> Data:
        return card.copy(x) if card.holds(x) and allocation_of(x) in allocations else x

    if any(map(is_sequence, inputs)):
        return compute([*map(detached, inputs)])
    return each_array(compute(inputs), detached)


def fetched(card: Card, data: Data) -> Data:
    """`data`, with all of its tensors on the host."""
    return each_array(data, lambda x: card.download(x) if card.holds(x) else x)


def uploaded(card: Card, data: Data) -> Data:
    return each_array(data, lambda x: x if card.holds(x) else card.upload(x))
