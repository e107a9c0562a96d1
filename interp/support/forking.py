"""Locks and imports that stay usable in a forked child, where only the forking thread lives on."""

import _imp
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from traceback import walk_stack
from typing import Any
from weakref import WeakSet

_LONGEST_WAIT = 30
"""The seconds that a fork waits for an import or a call, which may itself wait for the fork."""
_POLL = 0.002

_reset_in_child: WeakSet[Any] = WeakSet()
_gate = threading.RLock()
_calling: list[int] = []
"""The threads that are in `call_between_forks`."""
_held_across_forks: list[AbstractContextManager[Any]] = []
_held: dict[int, ExitStack] = {}


def fork_safe_lock() -> threading.Lock:
    """Return a lock that a child finds unlocked. What it guards must be valid at every moment."""
    _reset_in_child.add(lock := threading.Lock())
    return lock


def hold_across_forks(lock: AbstractContextManager[Any]) -> None:
    """Make forks wait for a reentrant lock, since what it guards is unusable while it is held."""
    _held_across_forks.append(lock)


def call_between_forks(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that no fork may overlap. Several threads can do so at once."""
    thread = threading.get_ident()
    try:
        with _gate:
            _calling.append(thread)
        return function(*arguments)
    finally:
        with suppress(ValueError):
            _calling.remove(thread)


def quiesce() -> None:
    """Bring other threads to a point at which a fork is safe, and hold them there until it is done.

    That is, outside `hold_across_forks` locks, `call_between_forks` and interp's lazy imports. A
    child that needed a module which was being imported at the fork would wait for it for ever.
    """
    end = time.monotonic() + _LONGEST_WAIT
    while True:
        with ExitStack() as held:
            for lock in (*_held_across_forks, _gate):
                held.enter_context(lock)
            while _calling and time.monotonic() < end:
                time.sleep(_POLL)
            if _other_threads_in_interp():
                _imp.acquire_lock()  # No further import can begin.
                held.callback(_imp.release_lock)
            is_importing = any("importlib" in packages for packages in _other_threads_in_interp())
            if not is_importing or time.monotonic() > end:
                _held[threading.get_ident()] = held.pop_all()
                return
        time.sleep(_POLL)


def _other_threads_in_interp() -> list[set[str]]:
    """Return the packages on the stack of each other thread that is in interp."""
    stacks = (
        {str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in walk_stack(top)}
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
    )
    return [packages for packages in stacks if "interp" in packages]


def _release() -> None:
    _held.pop(threading.get_ident(), ExitStack()).close()


def _in_child() -> None:
    _release()
    _calling.clear()
    for lock in _reset_in_child:
        lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=quiesce, after_in_parent=_release, after_in_child=_in_child)
