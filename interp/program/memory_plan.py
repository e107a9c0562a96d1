"""The memory plan: buffers that are never live together share a slot of the arena."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

_Buffer = TypeVar("_Buffer", bound=Hashable)


def assign_slots(
    uses: Sequence[Sequence[_Buffer]],
    donors: Mapping[_Buffer, Sequence[_Buffer]],
    typical_size: Callable[[_Buffer], int],
) -> dict[_Buffer, int]:
    """Return a slot for each buffer, given those that each step uses. Slots count from 0.

    A buffer takes over the slot of one of its `donors` that dies in the step in which it is born.
    """
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    slots: dict[_Buffer, int] = {}
    capacities: list[int] = []
    free = _FreeSlots()
    for step, buffers in enumerate(uses):
        dying = [b for b in dict.fromkeys(buffers) if last_use[b] == step]
        for buffer in (b for b in buffers if b not in slots):
            size = typical_size(buffer)
            donor = next((b for b in donors.get(buffer, ()) if b in dying and b in slots), None)
            if donor is not None:
                dying.remove(donor)
                slot = slots[donor]
            elif free:
                slot = free.take(size)
            else:
                slot = len(capacities)
                capacities.append(0)
            slots[buffer], capacities[slot] = slot, max(capacities[slot], size)
        for buffer in dying:
            free.add(slots[buffer], capacities[slots[buffer]])
    return slots


class _FreeSlots:
    """The slots that hold no live buffer, by capacity."""

    def __init__(self) -> None:
        self._by_capacity: dict[int, list[int]] = {}
        self._capacities: list[int] = []  # In ascending order.

    def __bool__(self) -> bool:
        return bool(self._capacities)

    def add(self, slot: int, capacity: int) -> None:
        if capacity not in self._by_capacity:
            insort(self._capacities, capacity)
        self._by_capacity.setdefault(capacity, []).append(slot)

    def take(self, size: int) -> int:
        """Remove and return the smallest slot that holds `size` bytes, or else the largest."""
        index = min(bisect_left(self._capacities, size), len(self._capacities) - 1)
        equals = self._by_capacity[self._capacities[index]]
        if len(equals) == 1:
            del self._by_capacity[self._capacities.pop(index)]
        return equals.pop()  # The one freed last is still in the cache.
