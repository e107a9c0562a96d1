"""What the programs of one model share."""

import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from interp.backends.cpu.memory import aligned_bytes
from interp.backends.cpu.target import Target
from interp.ir.dtypes import Array


class Machine:
    def __init__(self, target: Target, threads: int, precision: str = "float32") -> None:
        self.target, self.threads, self.precision = target, threads, precision
        self._arenas: list[Array] = []
        self._packed: dict[Hashable, tuple[weakref.ref[Array], weakref.ref[Array]]] = {}

    def borrow_arena(self, size: int) -> Array:
        """One that has to grow does so by a margin, since sizes often keep rising."""
        with suppress(IndexError):
            arena = self._arenas.pop()
            if arena.size >= size:
                return arena
            size = max(size, arena.size * 3 // 2)
            del arena
        return aligned_bytes(size)

    def return_arena(self, arena: Array) -> None:
        self._arenas.append(arena)

    def packed(self, weights: Array, layout: Hashable, pack: Callable[[], Array]) -> Array:
        """`pack()`, or what it gave to another plan that is still alive."""
        owner = weights.base if isinstance(weights.base, np.ndarray) else weights
        key = weights.ctypes.data, weights.shape, weights.strides, layout
        if references := self._packed.get(key):
            source, result = (reference() for reference in references)
            if source is owner and result is not None:
                return result
        result = pack()
        table = self._packed
        table[key] = weakref.ref(owner), weakref.ref(result, lambda _: table.pop(key, None))
        return result
