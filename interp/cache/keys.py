"""The digests that name the cache's files, and what besides a model they must cover."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

import interp
from interp.ops.registry import custom_operators
from interp.support.disk_cache import SEED, read_entry, remove_file, write_entry
from interp.support.sources import source_digest

_CHUNK_BYTES = 1 << 20
_DECIDES_NOTHING = ("cli", "converters", "cuda", "tools")
"""The package's folders that no stored program depends on. Converters may lie outside it."""


def cache_seed() -> int | None:
    """Return the cache's secret seed of all digests, or None if there is no cache to use.

    xxHash is as fast as memory, but with a known seed a model could be made to pass for another.
    """
    for is_damaged in (False, True):
        if is_damaged:
            remove_file("programs", SEED)
        if (seed := read_entry("programs", SEED)) is None:
            write_entry("programs", SEED, os.urandom(8), replace=False)
        if (seed := seed or read_entry("programs", SEED)) is not None:
            return int.from_bytes(seed, "little")
    return None


def digest_of(seed: int, contents: bytes | memoryview) -> str:
    return xxh3_128(contents, seed).hexdigest()


def file_digest(seed: int, path: Path) -> str:
    """Return `digest_of` a file's contents. No size or time can tell that those are unchanged."""
    digest, chunk = xxh3_128(seed=seed), memoryview(bytearray(_CHUNK_BYTES))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(chunk):
            digest.update(chunk[:count])
    return digest.hexdigest()


def key_of(seed: int, *parts: object) -> str:
    """Return a digest of `parts`, by their `repr`, and of all else that may change a plan."""
    limits = sorted(item for item in os.environ.items() if item[0].startswith("INTERP_MAX_"))
    versions = interp.__version__, _source_digest(), np.__version__
    return digest_of(seed, ascii((versions, limits, sorted(custom_operators()), parts)).encode())


@cache
def _source_digest() -> str:
    converters = find_spec("interp.converters")
    assert converters and converters.submodule_search_locations
    folders = *interp.__path__, *converters.submodule_search_locations
    return source_digest(folders, _DECIDES_NOTHING)
