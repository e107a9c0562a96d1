"""Word of slow work, for whoever wants to show it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(callback: Callable[[str], None]) -> Iterator[None]:
    """Have `callback` called with each kernel's name, just before it is compiled."""
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def report_compiling(name: str) -> None:
    if callback := _listener.get():
        callback(name)
