"""Handing a table of steps to the native step loop."""

import ctypes
import itertools
from collections.abc import Sequence
from struct import Struct

import numpy as np

from interp.backends.cpu.kernels import team
from interp.backends.cpu.running.arena import Arena, Layout
from interp.backends.cpu.running.pool import POOL, entry_point
from interp.backends.cpu.target import Target
from interp.ir.dtypes import INT64, Array
from interp.support.deadline import patience

_stamps = itertools.count(1)
_NONE = np.zeros(0, INT64)
_DATA_WORD = object.__basicsize__ // 8
"""Part of NumPy's binary interface. Asking Python for an address takes over a microsecond."""
assert ctypes.c_int64.from_address(id(_NONE) + 8 * _DATA_WORD).value == _NONE.ctypes.data


class Dispatch:
    """The first block of `layout` takes the table, and the next are each thread's scratch."""

    def __init__(
        self,
        target: Target,
        threads: int,
        layout: Layout,
        steps: int,
        words: Array,
        in_arena: Array,
        in_arrays: Array,
        arrays: int,
    ) -> None:
        words[team.STAMP] = next(_stamps)
        self._target, self._workers, self._steps = target, threads - 1, steps
        self._table, scratch, *later = layout.offsets[: 1 + min(threads, 2)].tolist()
        self._kept = words, in_arena, in_arrays
        lists = (item for array in self._kept for item in (array.ctypes.data, len(array)))
        pitch = later[0] - scratch if later else 0
        fields = *POOL.team, threads, steps, *lists, _DATA_WORD, self._table, scratch, pitch
        self._run = Struct(f"{len(fields)}q").pack(*fields)
        self._pack = Struct(f"{2 + arrays}q").pack
        self._loop = entry_point(team.run_steps, target)
        entry_point(team.serve, target)  # So that a later run with larger sizes compiles nothing.

    def __call__(self, arena: Arena, arrays: Sequence[Array]) -> bool:
        """Whether all steps succeeded."""
        outcome = team.DONE
        while True:
            if self._workers:
                POOL.wake(self._workers, self._target)
            call = self._pack(outcome, patience(), *map(id, arrays))
            if (outcome := self._loop(self._run, call, arena.start)) != team.PAUSED:
                return outcome == team.DONE

    def failure(self, arena: Arena) -> tuple[int, int]:
        """The step that failed, and its status."""
        words = self._words(arena)
        return int(words[team.AT_STEP]), int(words[team.STATUS])

    def times(self, arena: Arena) -> list[float]:
        """When the first step began, and when each ended."""
        words = self._words(arena)
        ends = words[team.HEAD_WORDS + team.ENDED :: team.STEP_WORDS]
        return [time / 1e9 for time in (int(words[team.STARTED]), *ends.tolist())]

    def _words(self, arena: Arena) -> Array:
        count = team.HEAD_WORDS + team.STEP_WORDS * self._steps
        return np.ndarray(count, INT64, arena.memory, self._table)
