"""Making Python's cyclic garbage collector run seldom while a graph or a program is built.

Those are millions of objects without a cycle among them. The collector would walk them again and
again as they grow, which takes as long as building them. It is never turned off: a plan may call
a user's code, or outlive its run's timeout.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000
_usual_thresholds: list[int] = []


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Raise the collector's first threshold for a while, unless it is that high or is 0.

    So a block that begins during another does nothing, and busy threads cannot keep it raised.
    """
    if not 0 < (usual := gc.get_threshold()[0]) < _OBJECTS_PER_COLLECTION:
        yield
        return
    try:
        _usual_thresholds.append(usual)
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        yield
    finally:
        _restore()


def _restore() -> None:
    """Put back the usual threshold, unless the user has set another since."""
    for usual in _usual_thresholds[:1]:
        if gc.get_threshold()[0] == _OBJECTS_PER_COLLECTION:
            gc.set_threshold(usual)
    _usual_thresholds.clear()


if hasattr(os, "register_at_fork"):  # A child lacks the thread that would.
    os.register_at_fork(after_in_child=_restore)
