"""The files of the cache on disk: who may write them, how they are checked, and their bound.

A file is written under another name and then renamed, and never changed in place. So processes
can fill the cache together, and a file that is mapped stays whole when it is replaced or deleted.
Any failure here only costs the time to make a file's contents again.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, get_args

from xxhash import xxh3_128

from interp.support.folders import cache_folder
from interp.support.limits import Limit

Kind: TypeAlias = Literal["kernels", "programs", "weights"]
"""What a file holds, which is also the name of its folder."""
_Bytes: TypeAlias = bytes | memoryview
KINDS: tuple[Kind, ...] = get_args(Kind)

CACHE_BYTES = Limit("the bytes of the cache", "INTERP_CACHE_SIZE", 20 << 30)
SUFFIX = ".interp"
SEED = "seed"
"""The file among the programs that holds the seed of digests. It is never evicted."""
_SUFFIXES = {"kernels": "o|cubin", "programs": "interp", "weights": "interp"}
"""Only such files are ever deleted. The folder may be one that holds others too."""
_MOST_KEPT_FREE = 4 << 30
_KERNELS_SHARE = 64
"""Kernels are small and slow to make, so they need only this part of the reserve to be free."""
_SCANS_PER_BOUND = 64
_ABANDONED_SECONDS = 3600
_DIGEST_BYTES = 16
_LAYOUT = 1
"""Part of each digest. A change of an entry's layout needs another number."""

_allowances: dict[tuple[Path, int], int] = {}
"""The bytes that this process may add to a folder of some bound before it counts them again."""


class CachedFile(NamedTuple):
    last_used: float
    size: int
    kind: Kind
    name: str


def read_entry(kind: Kind, name: str) -> memoryview | None:
    """Return what `write_entry` stored, or None if it is missing, damaged or not to be trusted."""
    with suppress(OSError), open_file(kind, name) as file:
        stored = file.read()
        if stored[:_DIGEST_BYTES] == _digest(name, [memoryview(stored)[_DIGEST_BYTES:]]):
            with suppress(OSError):
                os.utime(file.name)
            return memoryview(stored)[stored.index(b"\n", _DIGEST_BYTES) + 1 :]
    return None


def write_entry(
    kind: Kind, name: str, contents: bytes, uses: Collection[str] = (), *, replace: bool = True
) -> bool:
    """Store `contents`, and return whether that worked. `uses` names the weights that it needs.

    An entry is a digest of the rest, a line with those names, and the contents.
    """
    parts: list[_Bytes] = [" ".join(uses).encode(), b"\n", contents]
    return write_file(kind, name, [_digest(name, parts), *parts], uses, replace=replace)


def open_file(kind: Kind, name: str) -> BufferedReader:
    """Open a file of the cache. Raise `OSError` unless nobody else can have written it."""
    folder = f"{cache_folder()}/{kind}"  # A start opens hundreds, and `Path` would double the time.
    file = open(f"{folder}/{name}", "rb", opener=_without_waiting)  # noqa: SIM115
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and _is_private(status) and _is_private(os.stat(folder)):  # noqa: PTH116
        return file
    file.close()
    raise FileNotFoundError(name)


def write_file(
    kind: Kind, name: str, parts: list[_Bytes], spared: Collection[str] = (), *, replace: bool
) -> bool:
    """Write a file whole or not at all, and return whether there is one of this name now.

    The files that `spared` names are not evicted for it. Without `replace`, the first writer's
    file stays, so that all processes map the same pages.
    """
    path = cache_folder() / kind / name
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    with suppress(OSError):
        if _is_usable(kind) and _make_room(kind, sum(map(len, parts)), spared):
            try:
                with open(partial, "xb", opener=_for_owner) as file:
                    file.writelines(parts)
                (os.replace if replace else _link)(partial, path)
            finally:
                partial.unlink(missing_ok=True)
            return True
    return False


def can_hold(size: int) -> bool:
    """Return whether `size` bytes of weights would fit, if all else were evicted."""
    with suppress(OSError):
        if size <= CACHE_BYTES.value and _is_usable("weights"):
            lacking = size - _spare_bytes("weights")
            return lacking <= 0 or lacking <= sum(file.size for file in cached_files())
    return False


def remove_file(kind: Kind, name: str) -> None:
    with suppress(OSError):
        if _is_private((folder := cache_folder() / kind).stat()):
            (folder / name).unlink()


def cached_files() -> Iterator[CachedFile]:
    for kind in KINDS:
        is_own = re.compile(rf".*\.({_SUFFIXES[kind]}|[0-9a-f]{{16}}\.partial)").fullmatch
        with suppress(OSError), os.scandir(cache_folder() / kind) as entries:
            for entry in entries:
                with suppress(OSError):  # Another process may be deleting too.
                    if is_own(entry.name) and entry.is_file(follow_symlinks=False):
                        status = entry.stat()
                        yield CachedFile(status.st_mtime, status.st_size, kind, entry.name)


def _digest(name: str, parts: list[_Bytes]) -> bytes:
    digest = xxh3_128(name.encode(), _LAYOUT)
    for part in parts:
        digest.update(part)
    return digest.digest()


def _is_usable(kind: Kind) -> bool:
    """Make the folder of a kind if need be, and return whether it is private."""
    for folder in cache_folder(), cache_folder() / kind:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _is_private(folder.stat())


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user, or the administrator, can write to a file."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # A pipe would wait for a writer.


def _link(partial: Path, path: Path) -> None:
    """Give a file its name, unless one that can be used has it. Some disks have no hard links."""
    try:
        os.link(partial, path)
    except OSError:
        if not (path.is_file() and _is_private(path.stat())):
            partial.replace(path)


def _make_room(kind: Kind, size: int, spared: Collection[str]) -> bool:
    """Make room for `size` bytes, within the bound and short of a full disk, if that can be."""
    folder, bound = cache_folder(), CACHE_BYTES.value
    allowance, spare = _allowances.get((folder, bound), -1) - size, _spare_bytes(kind) - size
    if allowance < 0 or spare < 0:
        files = _without_abandoned(cached_files())
        unused = bound - sum(file.size for file in files) - size
        freed = _evict(files, -min(unused, spare), spared)
        # Deleting a file that some process has mapped frees nothing yet.
        if freed is None or _spare_bytes(kind) < size:
            return False
        # Other processes add files too, so this one takes only a small share unseen.
        allowance = min(unused + freed, bound // _SCANS_PER_BOUND)
    _allowances[folder, bound] = allowance
    return True


def _spare_bytes(kind: Kind) -> int:
    """Return the disk's free bytes beyond a reserve: a tenth of it, or `_MOST_KEPT_FREE`."""
    import shutil

    disk = shutil.disk_usage(cache_folder())
    reserve = min(disk.total // 10, _MOST_KEPT_FREE)
    return disk.free - reserve // (_KERNELS_SHARE if kind == "kernels" else 1)


def _without_abandoned(files: Iterable[CachedFile]) -> list[CachedFile]:
    """Delete the half-written files of processes that were killed, and return the others."""
    limit = time.time() - _ABANDONED_SECONDS
    return [
        file
        for file in files
        if not (file.name.endswith(".partial") and file.last_used < limit and delete(file))
    ]


def _evict(files: list[CachedFile], needed: int, spared: Collection[str]) -> int | None:
    """Delete the least recently used files, and return their bytes. None if all are too few."""
    if needed <= 0:
        return 0
    files, freed = [file for file in _by_last_use(files) if file.name not in spared], 0
    if needed <= sum(file.size for file in files):
        for file in files:
            if freed < needed and delete(file):
                freed += file.size
    return freed if freed >= needed else None


def _by_last_use(files: list[CachedFile]) -> list[CachedFile]:
    """Sort files from the least recently used. Weights were used when their entries were.

    A start does not touch weights as it does entries: a container would copy each of them whole.
    """
    used = {file.name: file.last_used for file in files}
    for file in (file for file in files if file.kind == "programs"):
        with suppress(OSError), open_file("programs", file.name) as entry:
            entry.seek(_DIGEST_BYTES)
            for name in entry.readline().decode(errors="replace").split():
                used[name] = max(used.get(name, 0), file.last_used)
    return sorted(files, key=lambda file: used[file.name])


def delete(file: CachedFile) -> bool:
    """Delete a file, and return whether it is gone."""
    with suppress(OSError):
        (cache_folder() / file.kind / file.name).unlink(missing_ok=True)
        return True
    return False
