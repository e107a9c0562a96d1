"""Notice of kernel compilation, for a progress display."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

from interp.support.context import scoped

Display: TypeAlias = Callable[[int], AbstractContextManager[Callable[[str], None]]]
"""Given the size of a batch, a context that lasts as long as the batch compiles.

The function that it yields gets each kernel's name just before that is compiled, on any thread.
"""

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def displaying_compilation(display: Display) -> AbstractContextManager[object]:
    return scoped(_display, display)


def on_compile(callback: Callable[[str], None]) -> AbstractContextManager[object]:
    """Have `callback` called with each kernel's name, just before it is compiled."""
    return displaying_compilation(lambda total: nullcontext(callback))


def reporting_compilation(total: int) -> AbstractContextManager[Callable[[str], None]]:
    display = _display.get()
    return display(total) if display else nullcontext(lambda name: None)
