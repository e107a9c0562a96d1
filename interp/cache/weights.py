"""A model's large arrays as files of the cache, which are named by their contents.

So an array is stored once and mapped once, whichever graphs, programs and processes use it, and a
file's name is the checksum that shows damage.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import numpy as np

from interp.cache.keys import digest_of
from interp.ir.dtypes import Array
from interp.program.encoding import Location, bytes_of, in_memory_order
from interp.support.disk_cache import SUFFIX, can_hold, open_file, remove_file, write_file
from interp.support.file_mapping import FileMapping, mapping_of
from interp.support.folders import cache_folder
from interp.support.forking import fork_safe_lock

LEAST_BYTES = 64 << 10
"""A smaller array is stored within its graph or program."""
_MAX_FILES = 16_384
"""A model's share of the 65,530 mappings that Linux allows a process."""


def is_large(array: Array) -> bool:
    if array.nbytes < LEAST_BYTES or array.dtype.hasobject:
        return False
    return in_memory_order(array)[0].nbytes >= LEAST_BYTES


class WeightFiles:
    """The files that one model's arrays lie in. Each stays mapped while an array needs it."""

    def __init__(self, seed: int) -> None:
        self.name, self.has_changed = f"in {cache_folder()}", False
        self.is_too_large = False
        """Whether the model is known not to fit the cache, so that nothing is to be written."""
        self._sizes: dict[str, int] = {}
        self._seed = seed
        self._mappings: WeakValueDictionary[str, FileMapping] = WeakValueDictionary()
        self._names: WeakKeyDictionary[FileMapping, str] = WeakKeyDictionary()
        self._unchecked: WeakSet[FileMapping] = WeakSet()
        self._statuses: WeakKeyDictionary[FileMapping, os.stat_result] = WeakKeyDictionary()
        self._lock = fork_safe_lock()

    @property
    def file_names(self) -> frozenset[str]:
        """The cache's files that the model has used."""
        with self._lock:
            return frozenset(self._sizes)

    def adopt(self, mapping: FileMapping) -> str:
        """Take a file of the model's own for one of the cache's, and return its name."""
        if mapping not in self._names:
            self._enter(_name(mapping.digest(self._seed), len(mapping.contents)), mapping, None)
        return self._names[mapping]

    def name_of(self, contents: bytes | memoryview) -> str:
        return _name(digest_of(self._seed, contents), len(contents))

    def locate(self, array: Array) -> Location | None:
        """Return where an array lies, if it does in one of the files."""
        if (mapping := mapping_of(array)) is None or (name := self._names.get(mapping)) is None:
            return None
        return name, array.ctypes.data - mapping.address, array.strides

    def locate_or_store(self, array: Array) -> Location | None:
        twin = self.stored(array) if is_large(array) else None
        return self.locate(array if twin is None else twin)

    def stored(self, array: Array) -> Array | None:
        """Return a large array's twin in a file, or None if the cache cannot take it."""
        if self.locate(array):
            return array
        if len(self._mappings) >= _MAX_FILES:
            return None
        dense, strides = in_memory_order(array)
        name = self.name_of(contents := bytes_of(dense).data)
        if (mapping := self._whole(name)) is None and self._has_room(len(contents)):
            write_file("weights", name + SUFFIX, [contents], self.file_names, replace=False)
            mapping = self._whole(name)
        if mapping is None:
            return None
        return np.ndarray(array.shape, array.dtype, mapping.contents, 0, strides)

    def checked(self, name: str) -> memoryview:
        """Return a file's contents. Raise `LookupError` if it is missing or damaged."""
        if (mapping := self._whole(name)) is None:
            raise LookupError(name)
        return mapping.contents

    def unchecked(self, name: str) -> memoryview:
        """Return a file's contents without reading them. Nothing may, until `damaged` was asked."""
        if (mapping := self._mapped(name)) is None:
            raise LookupError(name)
        return mapping.contents

    def damaged(self) -> list[str]:
        """Check the files that are mapped but were never checked, and name those that fail."""
        with self._lock:
            names = [self._names[mapping] for mapping in self._unchecked]
        return [name for name in names if self._whole(name) is None]

    def mend(self, arrays: Iterable[Array]) -> None:
        """Mend each damaged file of which one of `arrays` is the right contents."""
        for array in filter(is_large, arrays):
            contents = bytes_of(in_memory_order(array)[0])
            mapping = self._mappings.get(name := self.name_of(contents.data))
            if mapping is not None and mapping in self._unchecked:
                mapping.overwrite(contents)
                write_file("weights", name + SUFFIX, [contents.data], self.file_names, replace=True)

    def notice_writes(self) -> None:
        """Have each file checked again that was written to in place since it was mapped."""
        with self._lock:
            mapped = [(each, self._names[each], old) for each, old in self._statuses.items()]
        for mapping, name, old in mapped:
            with suppress(OSError):
                new = (cache_folder() / "weights" / (name + SUFFIX)).stat()
                if os.path.samestat(new, old) and new.st_ctime_ns != old.st_ctime_ns:
                    self._enter(name, mapping, new)

    def differs(self) -> bool:
        """Return whether a file was cut short under a run. A model checks that, as `Watched`."""
        if not FileMapping.losses:
            return False
        with self._lock:
            return any(each.is_lost and each not in self._unchecked for each in self._names)

    def _has_room(self, size: int) -> bool:
        """Return whether one more file fits. Past that, the model would evict its own."""
        with self._lock:
            held = sum(self._sizes.values())
        return not self.is_too_large and can_hold(held + size)

    def _whole(self, name: str) -> FileMapping | None:
        """Return a file's mapping, unless it is missing or damaged. A damaged file is deleted."""
        mapping = self._mapped(name)
        if mapping is not None and mapping in self._unchecked:
            if _name(mapping.digest(self._seed), len(mapping.contents)) != name:
                remove_file("weights", name + SUFFIX)
                return None
            with self._lock:
                self._unchecked.discard(mapping)
        return mapping

    def _mapped(self, name: str) -> FileMapping | None:
        if (mapping := self._mappings.get(name)) is not None:
            return mapping
        with suppress(OSError), open_file("weights", name + SUFFIX) as file:
            if name.endswith(f"-{(status := os.fstat(file.fileno())).st_size}"):
                mapping = FileMapping(file.fileno(), status.st_size)
                mapping.survive_truncation()
                mapping.prefer_huge_pages()
                return self._enter(name, mapping, status)
            remove_file("weights", name + SUFFIX)
        return None

    def _enter(self, name: str, mapping: FileMapping, status: os.stat_result | None) -> FileMapping:
        """Note a mapping. One of the cache's has a `status`, and is yet to be checked."""
        with self._lock:
            if status:
                self._statuses[mapping], self._sizes[name + SUFFIX] = status, status.st_size
                self._unchecked.add(mapping)
            self._names[mapping] = name
            return self._mappings.setdefault(name, mapping)


def _name(digest: str, size: int) -> str:
    return f"{digest}-{size}"
