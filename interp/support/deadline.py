"""Deadlines, which stop a run that takes too long."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from numbers import Real
from typing import TypeVar

from interp.support.context import scoped
from interp.support.errors import Error, InputError

_Item = TypeVar("_Item")
_POLL_NANOSECONDS = 100_000_000
"""The longest that native code may work before Python gets to see a signal."""

_watches: ContextVar[tuple[Callable[[], float], ...]] = ContextVar("watches", default=())


class RunTimeoutError(Error, TimeoutError):
    """The run took longer than its timeout."""


def watching(watch: Callable[[], float]) -> AbstractContextManager[object]:
    """Have runs inside poll `watch`, which raises to stop them, or returns the seconds left."""
    return scoped(_watches, (*_watches.get(), watch))


def no_deadline() -> AbstractContextManager[object]:
    return scoped(_watches, ())


def time_limit(seconds: float) -> AbstractContextManager[object]:
    """Have runs inside raise `RunTimeoutError` once `seconds` have passed."""
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and seconds > 0):
        raise InputError(f"timeout must be a number of seconds above 0, but is {seconds!r}")
    end = time.perf_counter() + float(seconds)

    def left() -> float:
        if (now := time.perf_counter()) >= end:
            raise RunTimeoutError(f"the run was stopped at its timeout of {float(seconds):g} s")
        return end - now

    return watching(left)


def poll_deadline() -> int:
    """Check the deadline, and return the nanoseconds until the next check is due."""
    if not (watches := _watches.get()):
        return _POLL_NANOSECONDS
    return int(min(_POLL_NANOSECONDS, *(1e9 * watch() for watch in watches)))


def check_deadline() -> None:
    for watch in _watches.get():
        watch()


def interruptible(items: Iterable[_Item]) -> Iterator[_Item]:
    for item in items:
        check_deadline()
        yield item
