"""The CPU's memory for runs: arenas, outputs and constants."""

import math
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from itertools import starmap
from operator import call
from typing import Any

import numpy as np

from interp.backends.cpu.allocation import ALIGNMENT, RECYCLED_BYTES, Recycler, aligned_bytes
from interp.ir.dtypes import UINT8, Array, DType
from interp.ir.types import Data
from interp.runtime.backend import Layout, Memory, Resident, Types
from interp.runtime.dispatch import DispatchCache
from interp.support.folding import maybe_spill
from interp.support.limits import RUN_MEMORY
from interp.support.retention import Retention

_MAX_MARGIN = 256 << 20
_LARGE_RUN = 1 << 20


def dense_array(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


class Arena:
    """The memory of one run: a step table, each thread's scratch, and the temporaries."""

    hold = staticmethod(dense_array)
    """Returns an input or an output in the form that kernels can address."""

    def __init__(self, size: int) -> None:
        self.memory = aligned_bytes(size)
        self.memory[:ALIGNMENT] = 0  # A table's stamp, which says that it is already in place.
        self.start, self.size = self.memory.ctypes.data, size


class CpuMemory(Memory):
    """Keeps arenas and large outputs between runs, until the runs have become far smaller."""

    alignment = ALIGNMENT

    def __init__(self) -> None:
        self._arenas: list[Arena] = []
        self._recycler, self._retention = Recycler(), Retention()
        self._caches: set[weakref.ref[DispatchCache]] = set()
        self._has_run_large = False

    def admit(self, size: int) -> None:
        RUN_MEMORY.require(size)
        self._has_run_large |= size >= _LARGE_RUN

    def watch(self, cache: weakref.ref[DispatchCache]) -> None:
        self._caches = {each for each in (*self._caches, cache) if each()}

    def resident(self, array: Array) -> Resident:
        dense = dense_array(array)
        dense = dense if dense is array else maybe_spill(dense)
        return Resident(dense, dense.ctypes.data)

    def outputs(self, types: Types, is_self_contained: bool) -> Callable[[], Iterable[Data]]:
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)
        if is_self_contained and size >= RECYCLED_BYTES:
            return partial(self._recycler.arrays, types)
        return partial(starmap, np.empty, types)

    def borrow_arena(self, layout: Layout, needed: int | None) -> Arena:
        if self._has_run_large and needed is not None:
            self._trim(needed)
        try:
            arena = self._arenas.pop()
        except IndexError:
            return Arena(layout.total)
        if arena.size >= layout.total:
            return arena
        # It grows by a margin, since sizes often keep rising.
        size = max(layout.total, min(arena.size * 3 // 2, layout.total + _MAX_MARGIN))
        del arena
        return Arena(size)

    def return_arena(self, arena: Arena) -> None:
        self._arenas.append(arena)

    def dense(self, array: Array) -> Array:
        return dense_array(array)

    def view(self, base: Any, dtype: DType, shape: Any, strides: Any, offset: int) -> Array:
        raw = base.memory if isinstance(base, Arena) else base.reshape(-1).view(UINT8)
        return np.ndarray(shape, dtype, raw, offset, strides)

    def detached(self, data: Data, arena: Arena) -> Data:
        is_shared = isinstance(data, np.ndarray) and np.may_share_memory(data, arena.memory)
        return data.copy() if is_shared else data

    def _trim(self, needed: int) -> None:
        """Note a run of `needed` bytes, and free what is kept if that is far more."""
        caches = [*filter(None, map(call, self._caches))] if self._caches else ()
        kept = self._recycler.free_bytes()
        for arena in self._arenas:
            kept += arena.size
        for cache in caches:
            kept += cache.size
        if self._retention.should_release(kept, needed):
            self._arenas.clear()
            self._recycler.clear()
            for cache in caches:
                cache.clear()
