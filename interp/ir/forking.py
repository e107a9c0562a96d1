"""Locks that a forked child finds open, since the threads that held them are gone."""

import os
import threading
from typing import Any
from weakref import WeakSet

_locks: WeakSet[Any] = WeakSet()


def fork_safe_lock() -> threading.Lock:
    _locks.add(lock := threading.Lock())
    return lock


def _open_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_all)
