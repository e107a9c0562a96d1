"""The process's one pool of worker threads."""

import ctypes
import os
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.objects import address_of
from interp.backends.cpu.kernels.team import CURSORS, LINE, MAX_THREADS, run_steps, serve
from interp.backends.cpu.memory import aligned_bytes
from interp.backends.cpu.target import Target

_Entry = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_RunArguments = ctypes.c_int64 * 7


@cache
def entry_point(kernel: Kernel, target: Target) -> Any:
    """The kernel as a Python function of three integers. It releases the GIL."""
    return _Entry(address_of(kernel, target))


def _sched_yield() -> int:
    with suppress(AttributeError, OSError, TypeError):
        return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
    return 0


class Pool:
    """Workers start when they are first needed. They spin briefly after a run, and then sleep."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the workers, as a forked child must."""
        self._board = aligned_bytes(8 * (CURSORS + LINE * MAX_THREADS)).view(np.int64)
        self._board[:] = 0
        self._team = (self._board.ctypes.data, _sched_yield())
        self._in_use = threading.Lock()
        self._alarms: list[threading.Lock] = []

    def run(
        self, target: Target, steps: int, count: int, threads: int, scratch: tuple[int, int]
    ) -> tuple[int, int]:
        """Run a table of steps. Returns how many succeeded, and the status of the one that did not.

        `scratch` is the first thread's address, and the bytes for each. A caller that finds
        the pool in use works alone.
        """
        start, pitch = scratch
        arguments = _RunArguments(*self._team, steps, count, pitch)
        address = ctypes.addressof(arguments)
        arguments[-2] = address + 8 * (len(arguments) - 1)
        # Both are loaded at once, so that a later run with larger sizes compiles nothing.
        loop, workers_loop = entry_point(run_steps, target), entry_point(serve, target)
        if threads == 1 or not self._in_use.acquire(blocking=False):
            return loop(address, 1, start), arguments[-1]
        try:
            self._wake(threads - 1, workers_loop)
            return loop(address, threads, start), arguments[-1]
        finally:
            self._in_use.release()

    def _wake(self, workers: int, native_loop: Any) -> None:
        while len(self._alarms) < workers:
            self._alarms.append(threading.Lock())
            arguments = native_loop, len(self._alarms), self._alarms[-1]
            with suppress(RuntimeError):  # The others take over from a thread that cannot start.
                threading.Thread(None, self._serve, "interp worker", arguments, daemon=True).start()
        for alarm in self._alarms[:workers]:
            if alarm.locked():
                alarm.release()

    def _serve(self, native_loop: Any, thread: int, alarm: threading.Lock) -> None:
        team = (ctypes.c_int64 * 2)(*self._team)
        while alarm.acquire():
            native_loop(ctypes.addressof(team), thread, 0)


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
