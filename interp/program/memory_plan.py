"""The memory plan: buffers that are never live together share a slot of the arena."""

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
    free: list[int] = []
    for step, buffers in enumerate(uses):
        dying = [b for b in dict.fromkeys(buffers) if last_use[b] == step]
        for buffer in (b for b in buffers if b not in slots):
            size = typical_size(buffer)
            donor = next((b for b in donors.get(buffer, ()) if b in dying and b in slots), None)
            if donor is not None:
                dying.remove(donor)
                slot = slots[donor]
            elif free:  # Of slots that fit equally well, the one freed last is still in the cache.
                slot = min(
                    reversed(free), key=lambda s: (capacities[s] < size, abs(capacities[s] - size))
                )
                free.remove(slot)
            else:
                slot = len(capacities)
                capacities.append(0)
            slots[buffer], capacities[slot] = slot, max(capacities[slot], size)
        free += [slots[buffer] for buffer in dying]
    return slots
