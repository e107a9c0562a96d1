"""A least-recently-used cache that threads can share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from interp.support.forking import fork_safe_lock

_Item = TypeVar("_Item")


class LruCache(Generic[_Item]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        self._lock = fork_safe_lock()

    def find(self, key: Hashable) -> _Item | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key]

    def get(self, key: Hashable, make: Callable[[], _Item]) -> _Item:
        """Return the item, made on a miss. Of threads that miss together, the first done wins."""
        if (item := self.find(key)) is not None:
            return item
        item = make()
        with self._lock:
            item = self._items.setdefault(key, item)
        self.trim(self._capacity)
        return item

    def trim(self, count: int) -> None:
        """Drop all but the `count` items that were used last."""
        with self._lock:
            while len(self._items) > count:
                self._items.popitem(last=False)
