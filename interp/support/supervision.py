"""Worker threads, which enforce a deadline on work that cannot be interrupted.

A call into NumPy, a compiler or a custom operator never checks the deadline. So the work runs on a
thread that the caller can leave behind, which stops at its next check and shares nothing that it
holds until then.
"""

import atexit
import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from interp.support.deadline import RunTimeoutError, poll_deadline, watching
from interp.support.forking import quiesce
from interp.support.memory import has_headroom

_Result = TypeVar("_Result")
_GRACE = 0.25
"""The seconds that the caller waits for the work to stop by itself."""
_IDLE_SECONDS = 5
_THREAD_BYTES = 32 << 20


class _Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self._work, self._context = work, copy_context()
        self.is_abandoned = False
        self.result: Any = None
        self.errors: list[BaseException] = []
        self.ended = threading.Lock()
        self.ended.acquire()

    def do(self) -> None:
        _running.add(self)
        self._context.run(self._do)
        del self._work, self._context  # The thread must not keep the model alive.
        _running.discard(self)

    def _do(self) -> None:
        try:
            with watching(self._watch):
                self.result = self._work()
        except BaseException as error:
            if not self.is_abandoned:
                self.errors.append(error)

    def _watch(self) -> float:
        if self.is_abandoned:
            raise RunTimeoutError("the run was stopped")
        return math.inf


_running: set[_Job] = set()
_idle: list[SimpleQueue[_Job]] = []
"""The queue of each thread that waits for a job."""


def run_on_worker(work: Callable[[], _Result]) -> _Result:
    """Return `work()`, or raise at the deadline even if the work goes on."""
    try:
        jobs = _idle.pop()
    except IndexError:
        if not start_thread("interp run", _serve, jobs := SimpleQueue()):
            return work()
    job = _Job(work)
    try:
        jobs.put(job)
        while not job.ended.acquire(timeout=poll_deadline() / 1e9):
            pass
    except BaseException:
        job.is_abandoned = True
        job.ended.acquire(timeout=_GRACE)
        job.errors.clear()
        raise
    if job.errors:
        raise job.errors.pop()  # Under no name, since its traceback holds this frame.
    return job.result


def start_thread(name: str, function: Callable[..., object], *arguments: object) -> bool:
    """Start a daemon thread, and return whether the process's limits allowed it.

    `Thread.start` waits for ever for a thread that got its stack, and then ran out of memory.
    """
    if not has_headroom(_THREAD_BYTES):
        return False
    try:
        threading.Thread(None, function, name, arguments, daemon=True).start()
    except RuntimeError:
        return False
    return True


def _serve(jobs: SimpleQueue[_Job]) -> None:
    while True:
        try:
            job = jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # A caller has just taken the queue.
                _idle.remove(jobs)
                return
            continue
        job.do()
        ended = job.ended
        del job
        _idle.append(jobs)
        ended.release()


@atexit.register
def _stop_abandoned_work() -> None:
    """Wait for native calls: LLVM and OpenBLAS free their memory at exit, and must be idle."""
    if _running:
        quiesce()


def _forget_threads() -> None:
    _running.clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
