"""The folder of interp's caches on disk, and which files stay out of it."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """Return `INTERP_CACHE_DIR`, or a folder in the user's cache. It need not exist."""
    if chosen := os.environ.get("INTERP_CACHE_DIR"):
        return Path(chosen)
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual
    folder = Path(os.path.expanduser(base), "interp")  # noqa: PTH111 - it never raises.
    # Without a home, return a path that cannot be made, so nothing lands in the current folder.
    return folder if folder.is_absolute() else Path(os.devnull, "interp")


def is_kept_off_disk(file: os.stat_result) -> bool:
    """Return whether a file has no name, or was put in a file system in memory, as /dev/shm is.

    Where /tmp or the cache lies in that file system too, being there tells nothing.
    """
    if not file.st_nlink:
        return True
    if sys.platform != "linux" or os.major(file.st_dev):
        return False
    for usual in Path("/tmp"), next(filter(os.path.exists, _upwards(cache_folder().absolute()))):
        with suppress(OSError):
            if usual.stat().st_dev == file.st_dev:
                return False
    with suppress(OSError):
        mount = rb"(?m)^\d+ \d+ 0:%d .* - (tmpfs|ramfs) " % os.minor(file.st_dev)
        return bool(re.search(mount, Path("/proc/self/mountinfo").read_bytes()))
    return False


def _upwards(folder: Path) -> list[Path]:
    return [folder, *folder.parents]
