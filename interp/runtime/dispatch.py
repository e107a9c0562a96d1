"""The dispatch cache, which leads from the signature of a call to its bound program."""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.ir.graph import Graph
from interp.ir.types import Data, is_array
from interp.support.forking import fork_safe_lock

_CAPACITY = 64
"""The entries that are kept for calls, and for each segment."""
_BRIEF_SECONDS = 0.1


class Entry(NamedTuple):
    """How to serve a call whose arrays need no check and no conversion."""

    runner: Callable[[Sequence[Data]], list[Data]]
    inputs: list[str]
    switches: list[tuple[str, bytes]]
    """The inputs that choose a branch, with the contents that the runner was made for."""
    outputs: list[str]
    is_brief: bool = False
    """Whether such a call was seen to end soon."""


class DispatchCache:
    """A model's bound programs, by the dtypes and shapes that they are bound for.

    A call of `Model.run` like an earlier one is served by one lookup. Other calls, and the
    segments behind a graph break, look up each segment's bound program in the same table.
    """

    def __init__(self) -> None:
        self._table: dict[Hashable, Any] = {}
        self.reference = weakref.ref(self)
        self.find = self._table.get
        self._keys: defaultdict[Hashable, deque[Hashable]] = defaultdict(deque)
        self._bytes: dict[Hashable, int] = {}
        self._lock = fork_safe_lock()

    @property
    def size(self) -> int:
        """The bytes of the large tables that its entries hold."""
        return sum(self._bytes.copy().values())

    def add(self, owner: Hashable, key: Hashable, item: Any, size: int = 0) -> None:
        """Add an item, in place of its owner's oldest if that has too many."""
        with self._lock:
            if key not in self._table:
                (keys := self._keys[owner]).append(key)
                if len(keys) > _CAPACITY:
                    self._table.pop(oldest := keys.popleft(), None)
                    self._bytes.pop(oldest, None)
            self._table[key] = item
            if size:
                self._bytes[key] = size

    def clear(self) -> None:
        with self._lock:
            for each in (self._table, self._keys, self._bytes):
                each.clear()

    def entry(self, inputs: Any, outputs: Hashable) -> Entry | None:
        """Return the entry for a call of `Model.run`, if one like it has succeeded."""
        try:
            entry: Entry = self._table[_signature(inputs, outputs)]
        except (AttributeError, KeyError, TypeError):
            return None
        for name, contents in entry.switches:
            if inputs[name].tobytes() != contents:
                return None
        return entry

    def add_entry(self, inputs: Mapping[str, Any], outputs: Hashable, entry: Entry) -> None:
        self.add(None, _signature(inputs, outputs), entry)

    def note_time(self, inputs: Any, outputs: Hashable, seconds: float) -> None:
        if seconds < _BRIEF_SECONDS and (entry := self.entry(inputs, outputs)):
            self.add_entry(inputs, outputs, entry._replace(is_brief=True))


def _signature(inputs: Mapping[str, Any], outputs: Hashable) -> Hashable:
    return outputs, *[(name, type(x), x.dtype, x.shape) for name, x in inputs.items()]


def needs_no_conversion(inputs: Mapping[str, Any], graph: Graph, data: list[Data]) -> bool:
    """Return whether a call's `inputs` were, as they came, the `data` that `graph` ran on."""
    given = [inputs.get(value.name) for value in graph.inputs]
    return len(given) == len(inputs) and all(map(_is_as_given, given, data))


def _is_as_given(given: object, data: Data) -> bool:
    if not isinstance(data, np.ndarray):
        return given is data and is_array(data)  # It is on a GPU.
    return type(given) is np.ndarray and given.dtype == data.dtype and not given.dtype.hasobject
