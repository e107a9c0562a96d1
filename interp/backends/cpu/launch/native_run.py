"""Handing a step table to the native step loop."""

import ctypes
import itertools
from collections.abc import Sequence
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.loader import address_of
from interp.backends.cpu.launch import step_loop
from interp.backends.cpu.launch.thread_pool import POOL, entry_point
from interp.backends.cpu.memory import Arena, CpuMemory, dense_array
from interp.backends.cpu.target import CpuTarget, Processor
from interp.ir.dtypes import INT64, Array
from interp.runtime.backend import Layout
from interp.support.deadline import poll_deadline

_stamps = itertools.count(1)
_NONE = np.zeros(0, INT64)
_DATA_WORD = object.__basicsize__ // 8
"""The word of an array object that holds its address. Asking Python takes over a microsecond."""
assert ctypes.c_int64.from_address(id(_NONE) + 8 * _DATA_WORD).value == _NONE.ctypes.data


class NativeRun:
    """A step table for one set of sizes, ready to run in any arena of this layout.

    The first block of `layout` takes the table, and the next are each thread's scratch.
    """

    def __init__(
        self,
        processor: Processor,
        threads: int,
        layout: Layout,
        steps: int,
        words: Array,
        in_arena: Array,
        in_arrays: Array,
        arrays: int,
        added: Array = _NONE,
        terms: int = 0,
    ) -> None:
        words[step_loop.STAMP] = next(_stamps)
        self._processor, self._workers, self._steps = processor, threads - 1, steps
        self._table, scratch, *later = layout.offsets[: 1 + min(threads, 2)].tolist()
        self._kept = words, in_arena, in_arrays, added
        lists = (item for array in self._kept for item in (array.ctypes.data, len(array)))
        pitch = later[0] - scratch if later else 0
        places = _DATA_WORD, self._table, scratch, pitch
        fields = *POOL.shared, threads, steps, *lists, arrays, *places
        self._run = Struct(f"{len(fields)}q").pack(*fields)
        self._pack = Struct(f"{2 + arrays + terms}q").pack
        self._loop = entry_point(step_loop.run_steps, processor)
        entry_point(step_loop.serve, processor)  # So that larger sizes compile nothing later.

    def run(self, arena: Arena, arrays: Sequence[Array], terms: Sequence[int] = ()) -> bool:
        """Run the steps, and return whether all succeeded."""
        outcome = step_loop.DONE
        while True:
            if self._workers:
                POOL.wake(self._workers, self._processor)
            call = self._pack(outcome, poll_deadline(), *map(id, arrays), *terms)
            if (outcome := self._loop(self._run, call, arena.start)) != step_loop.PAUSED:
                return outcome == step_loop.DONE

    def failure(self, arena: Arena) -> tuple[int, int]:
        """Return the failed step and its status."""
        words = self._words(arena)
        return int(words[step_loop.AT_STEP]), int(words[step_loop.STATUS])

    def times(self, arena: Arena) -> list[float]:
        """Return when the first step began, and when each ended."""
        words = self._words(arena)
        ends = words[step_loop.HEAD_WORDS + step_loop.ENDED :: step_loop.STEP_WORDS]
        return [time / 1e9 for time in (int(words[step_loop.STARTED]), *ends.tolist())]

    def _words(self, arena: Arena) -> Array:
        count = step_loop.HEAD_WORDS + step_loop.STEP_WORDS * self._steps
        return np.ndarray(count, INT64, arena.memory, self._table)


class Workers(NamedTuple):
    """The launcher of a definition's kernel, outside any program."""

    target: CpuTarget
    memory: CpuMemory

    def launch(self, kernel: Kernel, arguments: tuple[Any, ...], tasks: int, scratch: int) -> None:
        """Run a kernel that cannot fail, on integers and arrays. It writes only to dense ones.

        The table of this one step is written directly, since a `StepTable` takes longer to make
        than a small tree ensemble to run.
        """
        processor, memory = self.target.processor, self.memory
        first = step_loop.HEAD_WORDS + step_loop.STEP_WORDS
        threads = max(min(self.target.threads, tasks), 1)
        blocks = np.array([8 * (first + len(arguments)), *[scratch] * threads], INT64)
        layout = memory.lay_out(blocks, np.arange(len(blocks)))
        step = address_of(kernel, processor), layout.offsets[0] + 8 * first, tasks, 0, 0
        arrays = {first + i: x for i, x in enumerate(arguments) if isinstance(x, np.ndarray)}
        own = [0 if isinstance(x, np.ndarray) else x for x in arguments]
        words = np.array([*[0] * step_loop.HEAD_WORDS, *step, *own], INT64)
        in_arena = np.array([step_loop.HEAD_WORDS + step_loop.ARGUMENTS], INT64)
        in_arrays = np.array([(position, i) for i, position in enumerate(arrays)], INT64)
        native = NativeRun(processor, threads, layout, 1, words, in_arena, in_arrays, len(arrays))
        arena = memory.borrow_arena(layout, None)
        try:
            native.run(arena, [dense_array(x) for x in arrays.values()])
        finally:
            memory.return_arena(arena)
