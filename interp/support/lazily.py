"""An iterator over what a function hands to a callback.

An operator runs its subgraphs by calling back, and a generator cannot pause inside such a call. A
thread can. Only one of the two threads runs at any time.
"""

from collections.abc import Callable, Iterator
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")


class _Abandoned(BaseException):
    """Unwinds a producer whose iterator was closed."""


class _End(NamedTuple):
    error: BaseException | None = None


def lazily(produce: Callable[[Callable[[_Item], None]], object]) -> Iterator[_Item]:
    items: SimpleQueue[_Item | _End] = SimpleQueue()
    goes_on: SimpleQueue[bool] = SimpleQueue()

    def emit(item: _Item) -> None:
        items.put(item)
        if not goes_on.get():
            raise _Abandoned

    def work() -> None:
        try:
            produce(emit)
            items.put(_End())
        except _Abandoned:
            pass
        except BaseException as error:
            items.put(_End(error))

    Thread(target=copy_context().run, args=[work], name="interp-steps", daemon=True).start()
    try:
        while not isinstance(item := items.get(), _End):
            yield item
            goes_on.put(True)
    finally:
        goes_on.put(False)
    if item.error:
        raise item.error
