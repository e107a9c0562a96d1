"""Ending a run that takes too long."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import TypeVar

from interp.support.errors import Error, InputError

_Item = TypeVar("_Item")
_PATIENCE = 100_000_000
"""The nanoseconds that native code may work before Python gets to see a signal."""

_watches: ContextVar[tuple[Callable[[], float], ...]] = ContextVar("watches", default=())


class RunTimeoutError(Error, TimeoutError):
    """The run took longer than its timeout."""


@contextmanager
def watching(watch: Callable[[], float]) -> Iterator[None]:
    """Runs inside call `watch` now and then. It raises, or gives the seconds that they may take."""
    token = _watches.set((*_watches.get(), watch))
    try:
        yield
    finally:
        _watches.reset(token)


@contextmanager
def unwatched() -> Iterator[None]:
    """Let the work inside finish, whatever the deadline."""
    token = _watches.set(())
    try:
        yield
    finally:
        _watches.reset(token)


def time_limit(seconds: float) -> AbstractContextManager[None]:
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and seconds > 0):
        raise InputError(f"timeout must be a number of seconds above 0, but is {seconds!r}")
    end = time.perf_counter() + float(seconds)

    def left() -> float:
        if (now := time.perf_counter()) >= end:
            raise RunTimeoutError(f"the run was stopped at its timeout of {float(seconds):g} s")
        return end - now

    return watching(left)


def patience() -> int:
    """The nanoseconds until this should be called again. Raises if the run is to stop."""
    if not (watches := _watches.get()):
        return _PATIENCE
    return int(min(_PATIENCE, *(1e9 * watch() for watch in watches)))


def check_deadline() -> None:
    """Raise if the run is to stop."""
    for watch in _watches.get():
        watch()


def interruptible(items: Iterable[_Item]) -> Iterator[_Item]:
    """Yield the items, and check the deadline before each."""
    for item in items:
        check_deadline()
        yield item
