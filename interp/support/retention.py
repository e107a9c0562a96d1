"""When to give back the memory that is kept between runs."""

import time

LEAST_RELEASED = 4 << 20
"""Fewer bytes than this are always kept."""
_SLACK = 4
"""A run is small if it needs under a quarter of what is kept."""
_FIRST_PATIENCE, _MOST_PATIENCE = 64, 1024
_IDLE_SECONDS = 10.0


class Retention:
    """Releases memory after a streak of small runs: enough of them, or for long enough.

    Each release that proves premature makes the next streak longer, so that sizes which alternate
    settle on keeping their memory. Threads may share it: a race only miscounts a run.
    """

    def __init__(self) -> None:
        self._patience = _FIRST_PATIENCE
        self._streak, self._streak_began = 0, 0.0
        self._released = 0

    def should_release(self, kept: int, needed: int) -> bool:
        """Note a run that needs `needed` bytes. Return whether to free the `kept` bytes first."""
        if self._released and _SLACK * needed >= self._released:
            self._patience, self._released = min(4 * self._patience, _MOST_PATIENCE), 0
        if kept < LEAST_RELEASED or _SLACK * needed >= kept:
            self._streak = 0
            return False
        now = time.monotonic()
        if not self._streak:
            self._streak_began = now
        self._streak += 1
        if self._streak < self._patience and now - self._streak_began < _IDLE_SECONDS:
            return False
        self._streak, self._released = 0, kept
        return True
