"""Notice of kernel compilation, for a progress display."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from interp.support.context import scoped

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def on_compile(callback: Callable[[str], None]) -> AbstractContextManager[object]:
    """Have `callback` called with each kernel's name, just before it is compiled."""
    return scoped(_listener, callback)


def report_compiling(name: str) -> None:
    if callback := _listener.get():
        callback(name)
