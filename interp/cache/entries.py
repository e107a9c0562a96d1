"""The cache's entries for graphs and programs. Each is a few sections of bytes."""

import struct
from collections.abc import Collection
from itertools import accumulate, pairwise

from interp.support.disk_cache import SUFFIX, read_entry, write_entry

UNSTORABLE = TypeError, ValueError, RecursionError
"""What `Encoding` raises for a record that is not plain data, or is nested too deeply."""


def read_sections(name: str, count: int) -> list[memoryview] | None:
    if (stored := read_entry("programs", name + SUFFIX)) is None:
        return None
    ends = accumulate(struct.unpack_from(f"<{count}Q", stored), initial=8 * count)
    return [stored[start:end] for start, end in pairwise(ends)]


def write_sections(name: str, sections: list[bytes], uses: Collection[str] = ()) -> bool:
    lengths = struct.pack(f"<{len(sections)}Q", *map(len, sections))
    return write_entry("programs", name + SUFFIX, b"".join([lengths, *sections]), uses)
