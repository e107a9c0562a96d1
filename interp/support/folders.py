"""The folder of interp's caches on disk."""

import os
import sys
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
