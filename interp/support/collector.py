"""Pausing Python's cyclic garbage collector while a graph or a program is built.

Those are millions of objects without a cycle among them. The collector would walk them again and
again as they grow, which takes as long as building them.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: set[object] = set()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn the collector off, if it is on, and then on again.

    A pause that begins during another does nothing. So busy threads cannot keep the collector off.
    """
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """End the pauses of the threads that a forked child lacks."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
