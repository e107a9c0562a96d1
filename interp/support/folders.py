"""Where interp keeps what it can make again."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """`INTERP_CACHE_DIR`, or a folder in the user's cache. It need not exist."""
    if chosen := os.environ.get("INTERP_CACHE_DIR"):
        return Path(chosen)
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual
    folder = Path(os.path.expanduser(base), "interp")  # noqa: PTH111 - it never raises.
    # Without a home, this one can be neither read nor made, and nothing lands in the wrong place.
    return folder if folder.is_absolute() else Path(os.devnull, "interp")
