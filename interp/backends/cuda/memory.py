"""What a model keeps on the device between runs."""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from interp.backends.cuda.card import Card, DeviceArray, Memory
from interp.ir.dtypes import Array
from interp.ir.types import Data, is_array, is_sequence
from interp.runtime.backend import Runner
from interp.support.retention import LEAST_RELEASED, Retention


class Resident:
    """A constant's copy on the device. The original stays too, so that its address names it."""

    def __init__(self, original: Array, copy: DeviceArray) -> None:
        self.original, self.copy = original, copy


class Store:
    """The weights, which plans share, and the arena, which runs have in turn."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self._residents: WeakValueDictionary[Hashable, Resident] = WeakValueDictionary()
        self._arena: Memory = None
        self._capacity, self._retention = -1, Retention()

    def resident(self, array: Array) -> Resident:
        """It lasts as long as someone holds it."""
        key = array.ctypes.data, array.dtype, array.shape, array.strides
        if (found := self._residents.get(key)) is None:
            found = self._residents[key] = Resident(array, self.card.keep(array))
        return found

    def arena(self, size: int) -> Memory:
        """Return the arena, which moves to grow, and to shrink after a streak of small runs."""
        if self._retention.should_release(self._capacity, size) or size > self._capacity:
            dropped, self._arena, self._capacity = self._capacity, None, -1
            if dropped >= LEAST_RELEASED:
                self.card.release_unused()
            self._arena, self._capacity = self.card.reserve(size), size
        return self._arena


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
