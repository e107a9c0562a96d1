"""What a model keeps on the device between runs."""

from collections.abc import Callable, Container, Hashable
from typing import Any
from weakref import WeakValueDictionary

from interp.backends.cuda.card import Card, DeviceArray, Memory
from interp.ir.dtypes import Array
from interp.ir.types import Data, is_array, is_sequence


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
        self._capacity = -1

    def resident(self, array: Array) -> Resident:
        """It lasts as long as someone holds it."""
        key = array.ctypes.data, array.dtype, array.shape, array.strides
        if (found := self._residents.get(key)) is None:
            found = self._residents[key] = Resident(array, self.card.keep(array))
        return found

    def arena(self, size: int) -> Memory:
        """It only moves to grow. The old one goes first, so that its memory can be part of it."""
        if size > self._capacity:
            self._arena, self._capacity = None, -1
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


def detached(card: Card, data: Data, allocations: Container[int]) -> Data:
    """`data`, with a copy in place of each array that lies in one of these allocations."""
    return each_array(
        data, lambda x: card.copy(x) if card.holds(x) and allocation_of(x) in allocations else x
    )


def fetched(card: Card, data: Data) -> Data:
    """`data`, with all of its tensors on the host."""
    return each_array(data, lambda x: card.download(x) if card.holds(x) else x)


def uploaded(card: Card, data: Data) -> Data:
    return each_array(data, lambda x: x if card.holds(x) else card.upload(x))
