"""Keeping a deadline when the work cannot be interrupted.

Kernels and loops look at the deadline themselves. One call into NumPy, a compiler or a custom
operator does not. So the work is done on another thread, which the caller can leave behind. That
thread stops at its next look at the deadline, and nothing that it holds is shared until then.
"""

import atexit
import math
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

from interp.ir.deadline import RunTimeoutError, patience, watching
from interp.ir.forking import quiesce
from interp.ir.memory import has_headroom

_Result = TypeVar("_Result")
_NAME = "interp run"
_GRACE = 0.25
"""The seconds that the caller waits for the work to stop by itself."""
_THREAD_BYTES = 32 << 20


def supervised(work: Callable[[], _Result]) -> _Result:
    """Return `work()`, or raise at the deadline even if the work goes on."""
    job = _Job(work)
    if not start_thread(_NAME, copy_context().run, job.do):
        return work()
    try:
        while not job.ended.acquire(timeout=patience() / 1e9):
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


class _Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self._work, self.is_abandoned = work, False
        self.result: Any = None
        self.errors: list[BaseException] = []
        self.ended = threading.Lock()
        self.ended.acquire()

    def do(self) -> None:
        try:
            with watching(self._watch):
                self.result = self._work()
        except BaseException as error:
            if not self.is_abandoned:
                self.errors.append(error)
        finally:
            del self._work
            self.ended.release()

    def _watch(self) -> float:
        if self.is_abandoned:
            raise RunTimeoutError("the run was stopped")
        return math.inf


@atexit.register
def _stop_abandoned_work() -> None:
    """LLVM and OpenBLAS free their memory at exit, and must not be at work then."""
    if any(thread.name == _NAME for thread in threading.enumerate()):
        quiesce()
