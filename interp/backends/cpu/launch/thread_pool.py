"""The process's one pool of worker threads."""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.loader import address_of
from interp.backends.cpu.launch.step_loop import CURSORS, LINE, MAX_THREADS, PoolState, serve
from interp.backends.cpu.target import Processor
from interp.support.forking import fork_safe_lock
from interp.support.supervision import start_thread

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@cache
def entry_point(kernel: Kernel, processor: Processor) -> Any:
    """Return the kernel as a function of three integers or byte strings, which frees the GIL."""
    return _Entry(address_of(kernel, processor))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _sched_yield() -> int:
    with suppress(AttributeError, OSError, TypeError):
        return _address(ctypes.CDLL(None).sched_yield)
    return 0


def _clock() -> int:
    """Return the address of `time.perf_counter_ns`, in the form that needs no GIL."""
    name = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounter"
    return _address(ctypes.pythonapi[name])


class ThreadPool:
    """Worker threads, which start on need, spin briefly after a run, and then sleep."""

    def __init__(self) -> None:
        self._queue = aligned_bytes(8 * (CURSORS + LINE * MAX_THREADS)).view(np.int64)
        self._spawning = fork_safe_lock()
        self.shared = PoolState(self._queue.ctypes.data, _sched_yield(), _clock())
        self.reset()

    def reset(self) -> None:
        """Forget the workers, as a forked child must."""
        self._queue[:] = 0
        self._wakeups: list[threading.Lock] = []

    def wake(self, workers: int, processor: Processor) -> None:
        if len(self._wakeups) < workers:
            self._spawn(workers, entry_point(serve, processor))
        for wakeup in self._wakeups[:workers]:
            if wakeup.locked():
                with suppress(RuntimeError):  # Another caller was quicker.
                    wakeup.release()

    def _spawn(self, workers: int, native_loop: Any) -> None:
        with self._spawning:
            while len(self._wakeups) < workers:
                self._wakeups.append(threading.Lock())
                arguments = native_loop, len(self._wakeups), self._wakeups[-1]
                # The others take over from one that cannot start.
                start_thread("interp worker", self._serve, *arguments)

    def _serve(self, native_loop: Any, thread: int, wakeup: threading.Lock) -> None:
        shared = (ctypes.c_int64 * len(self.shared))(*self.shared)
        while wakeup.acquire():
            native_loop(ctypes.addressof(shared), thread, 0)


POOL = ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
