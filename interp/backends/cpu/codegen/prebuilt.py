"""The machine code that comes with the package: one archive for each level.

An archive is a digest of the rest, a line of JSON that says where each symbol's object file lies,
and the object files. One that is missing, damaged or stale only costs the time to compile.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from xxhash import xxh3_128_digest

from interp.backends.cpu.target import Level

FOLDER = Path(__file__).parents[1] / "prebuilt"
_DIGEST_BYTES = 16


def read_archive(level: Level) -> dict[str, memoryview]:
    """Return the object file of each symbol."""
    with suppress(OSError):
        stored = (FOLDER / f"{level.name}.bin").read_bytes()
        view = memoryview(stored)
        if view[:_DIGEST_BYTES] == xxh3_128_digest(view[_DIGEST_BYTES:]):
            end = stored.index(b"\n", _DIGEST_BYTES) + 1
            index, objects = json.loads(stored[_DIGEST_BYTES:end]), view[end:]
            return {symbol: objects[start:stop] for symbol, (start, stop) in index.items()}
    return {}


def write_archive(level: Level, objects: Mapping[str, bytes]) -> None:
    ends = [0, *accumulate(map(len, objects.values()))]
    index = {symbol: ends[i : i + 2] for i, symbol in enumerate(objects)}
    body = b"".join([json.dumps(index).encode(), b"\n", *objects.values()])
    FOLDER.mkdir(exist_ok=True)
    partial = FOLDER / f"{level.name}.{os.getpid()}.partial"
    try:
        partial.write_bytes(xxh3_128_digest(body) + body)
        partial.replace(FOLDER / f"{level.name}.bin")
    finally:
        partial.unlink(missing_ok=True)
