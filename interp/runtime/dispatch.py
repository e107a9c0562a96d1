"""The dispatch cache, which leads from the signature of a call to its bound program."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np

from interp.ir.graph import Graph
from interp.ir.types import Data, is_array
from interp.support.cache import LruCache
from interp.support.forking import fork_safe_lock

_CAPACITY = 64
"""The entries that are kept for calls, and for each segment."""
_BRIEF_SECONDS = 0.1


class Entry(NamedTuple):
    """How to serve a call whose arrays need no check and no conversion."""

    runner: Callable[[Sequence[Data]], list[Data]]
    inputs: list[str]
    switches: list[tuple[str, bytes]]
    """The inputs that choose a branch, with the contents that the runner is for."""
    outputs: list[str]
    is_native: bool  # Only kernels run.
    is_brief: bool = False
    """Whether such a call was seen to end soon."""


class DispatchCache:
    """A model's bound programs, by the dtypes and shapes that they are bound for.

    A call of `Model.run` like an earlier one is served by one lookup. Other calls, and the
    segments behind a graph break, look up each segment's bound program here too.
    """

    def __init__(self) -> None:
        self._calls: dict[Hashable, Entry] = {}
        self._segments: WeakKeyDictionary[Any, LruCache[Any]] = WeakKeyDictionary()
        self._large: WeakSet[Any] = WeakSet()
        self._lock = fork_safe_lock()
        self.reference = ref(self)

    def table_of(self, plan: object) -> LruCache[Any]:
        """Return the bound programs of a plan's first segment. They go when the plan does."""
        return self._segments.get(plan) or self._segments.setdefault(plan, LruCache(_CAPACITY))

    def note_large(self, program: object) -> None:
        """Have `size` count a bound program's tables, for as long as that lives."""
        with self._lock:
            self._large.add(program)

    @property
    def size(self) -> int:
        with self._lock:
            return sum(program.table_bytes for program in self._large)

    def clear(self) -> None:
        with self._lock:
            self._calls, self._segments = {}, WeakKeyDictionary()

    def entry(self, inputs: Any, outputs: Hashable) -> Entry | None:
        """Return the entry for a call of `Model.run`, if one like it has succeeded."""
        try:
            entry: Entry = self._calls[_signature(inputs, outputs)]
        except (AttributeError, KeyError, TypeError):
            return None
        for name, contents in entry.switches:
            if inputs[name].tobytes() != contents:
                return None
        return entry

    def add_entry(self, inputs: Mapping[str, Any], outputs: Hashable, entry: Entry) -> None:
        """Add an entry, and evict the oldest if the cache is full."""
        with self._lock:
            self._calls[_signature(inputs, outputs)] = entry
            if len(self._calls) > _CAPACITY:
                del self._calls[next(iter(self._calls))]

    def note_time(self, inputs: Any, outputs: Hashable, seconds: float) -> None:
        """Mark a call as brief if it was, and if its time cannot depend on its data."""
        if seconds < _BRIEF_SECONDS and (entry := self.entry(inputs, outputs)) and entry.is_native:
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
