"""What the programs of one model share."""

import weakref
from collections.abc import Callable, Hashable
from operator import call
from typing import Protocol

import numpy as np

from interp.backends.cpu.running.arena import Arena, Layout, rounded_up
from interp.backends.cpu.running.memory import Recycler
from interp.backends.cpu.target import Target
from interp.ir.dtypes import INT64, Array
from interp.support.folding import lasting
from interp.support.retention import Retention

_MAX_MARGIN = 256 << 20


class Cache(Protocol):
    """Memory that can be made again when it is needed."""

    @property
    def size(self) -> int: ...

    def clear(self) -> None: ...


class Machine:
    def __init__(self, target: Target, threads: int, precision: str = "float32") -> None:
        self.target, self.threads, self.precision = target, threads, precision
        self.results = Recycler()
        self._arenas: list[Arena] = []
        self._caches: set[weakref.ref[Cache]] = set()
        self._retention = Retention()
        self.has_run_large = False
        """Whether any run has needed enough memory for `trim` to matter."""
        self._packed: dict[Hashable, tuple[weakref.ref[Array], weakref.ref[Array]]] = {}

    def lay_out(self, sizes: Array, slots: Array) -> Layout:
        """Blocks of the same slot share their memory. Slot 0 comes first."""
        capacities = np.zeros(int(slots.max()) + 2, INT64)
        np.maximum.at(capacities, slots + 1, rounded_up(sizes))
        return Layout(capacities.cumsum()[slots], sizes, sum(capacities.tolist()))

    def register(self, cache: Cache) -> None:
        """Have `trim` count and clear a cache, for as long as that lives."""
        self._caches.add(weakref.ref(cache, self._caches.discard))

    def trim(self, needed: int) -> None:
        """Note a run of `needed` bytes, and free what earlier runs left if it is far too much."""
        caches = [*filter(None, map(call, self._caches.copy()))] if self._caches else ()
        kept = self.results.spare_bytes()
        for arena in self._arenas:
            kept += arena.size
        for cache in caches:
            kept += cache.size
        if self._retention.should_release(kept, needed):
            self._arenas.clear()
            self.results.clear()
            for cache in caches:
                cache.clear()

    def borrow_arena(self, layout: Layout) -> Arena:
        """One that has to grow does so by a margin, since sizes often keep rising."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            return Arena(layout.total)
        if arena.size >= layout.total:
            return arena
        size = max(layout.total, min(arena.size * 3 // 2, layout.total + _MAX_MARGIN))
        del arena
        return Arena(size)

    def return_arena(self, arena: Arena) -> None:
        self._arenas.append(arena)

    def constant(self, array: Array) -> Array:
        """A dense array that kernels only read, as they are to be given it."""
        return array

    def packed(self, weights: Array, layout: Hashable, pack: Callable[[], Array]) -> Array:
        """`pack()`, or what it gave to another plan that is still alive."""
        owner = weights.base if isinstance(weights.base, np.ndarray) else weights
        key = weights.ctypes.data, weights.shape, weights.strides, layout
        if references := self._packed.get(key):
            source, result = (reference() for reference in references)
            if source is owner and result is not None:
                return result
        result = lasting(pack())
        table = self._packed
        table[key] = weakref.ref(owner), weakref.ref(result, lambda _: table.pop(key, None))
        return result
