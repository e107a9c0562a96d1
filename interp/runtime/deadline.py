"""Ending a run that takes too long."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from interp.ir.errors import Error, InputError

_PATIENCE = 100_000_000
"""The nanoseconds that native code may work before Python gets to see a signal."""

_deadline: ContextVar[tuple[float, float] | None] = ContextVar("deadline", default=None)
"""The time at which the run is to end, and the timeout that it follows from."""


class RunTimeoutError(Error, TimeoutError):
    """The run took longer than its timeout."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and seconds > 0):
        raise InputError(f"timeout must be a number of seconds above 0, but is {seconds!r}")
    own = time.perf_counter() + float(seconds), float(seconds)
    token = _deadline.set(min(own, _deadline.get() or own))
    try:
        yield
    finally:
        _deadline.reset(token)


def patience() -> int:
    """The nanoseconds until this should be called again. Raises if the time is up."""
    if (deadline := _deadline.get()) is None:
        return _PATIENCE
    if (left := deadline[0] - time.perf_counter()) <= 0:
        raise RunTimeoutError(f"the run was stopped at its timeout of {deadline[1]:g} s")
    return int(min(left * 1e9, _PATIENCE))


def check_deadline() -> None:
    patience()
