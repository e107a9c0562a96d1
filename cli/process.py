"""Settings of the whole process that shorten a command's start and end.

The command owns its process. The library is a guest in another's, and changes none of these.
"""

import atexit
import gc
import os

_OBJECTS_BEFORE_COLLECTION = 500_000
"""Several times what imports and a plan allocate, hardly any of which is garbage."""
_BLAS_SPIN_LOG2_CYCLES = 22
"""About a millisecond, which still spans the gap between two calls of one definition."""

_usual_thresholds: tuple[int, int, int] | None = None


def shorten_blas_spin() -> None:
    """Let OpenBLAS's idle threads sleep soon. This must precede the import of NumPy.

    By default they spin for 0.1 s after that import, on the cores that the start needs.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", str(_BLAS_SPIN_LOG2_CYCLES))


def postpone_collection() -> None:
    """Make the garbage collector run seldom, and not at the exit, which frees everything anyway."""
    global _usual_thresholds  # noqa: PLW0603
    _usual_thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTION)
    atexit.register(gc.freeze)


def resume_collection() -> None:
    """Undo `postpone_collection`, before long work or a user's code.

    Their cycles may hold large arrays, or files that only the last collection closes and flushes.
    """
    if _usual_thresholds:
        gc.set_threshold(*_usual_thresholds)
        atexit.unregister(gc.freeze)
