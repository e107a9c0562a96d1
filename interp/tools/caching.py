"""Measuring the cache on disk, clearing it, and checking that a model is in it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from interp.support.disk_cache import CACHE_BYTES, KINDS, SEED, cached_files, delete, remove_file
from interp.support.errors import Error
from interp.support.folders import cache_folder
from interp.tools.units import counted, show_bytes

if TYPE_CHECKING:
    from interp.model.model import Model


class Usage(NamedTuple):
    folder: Path
    bound: int
    files: dict[str, int]
    bytes: dict[str, int]
    """Like `files`, by kind: kernels, programs and weights."""


def cache_usage() -> Usage:
    usage = Usage(
        cache_folder(), CACHE_BYTES.value, dict.fromkeys(KINDS, 0), dict.fromkeys(KINDS, 0)
    )
    for file in cached_files():
        usage.files[file.kind] += 1
        usage.bytes[file.kind] += file.size
    return usage


def clear_cache() -> int:
    """Delete the cache's files, and return their bytes. Models that are loaded keep working."""
    files = list(cached_files())
    remove_file("programs", SEED)
    if kept := [file for file in files if not delete(file)]:
        raise Error(f"{cache_folder()}: {counted(len(kept), 'file')} cannot be deleted")
    return sum(file.size for file in files)


def require_cached(model: Model) -> str | None:
    """Raise if the cache could not take what a model's runs made. Say what it never takes."""
    from interp.cache.graphs import Obstacle
    from interp.cache.keys import cache_seed
    from interp.cache.programs import ProgramCache

    stored, _ = model.stored, model.outputs  # Asking for their types stores those too.
    graph = stored.graph if isinstance(stored, ProgramCache) else None
    if cache_seed() is None or (graph and graph.obstacle is Obstacle.NO_ROOM):
        raise Error(
            f"{cache_folder()}: the cache cannot take the model. Its folders must be writable by "
            "you alone, and have room for its weights, as read and packed: on the disk, and within "
            f"INTERP_CACHE_SIZE, which is {show_bytes(CACHE_BYTES.value)}."
        )
    if not graph:
        return "Programs are stored only for the CPU and files on a disk, not with --no-optimize."
    return graph.obstacle and f"Each start plans some of the model again: {graph.obstacle.value}."
