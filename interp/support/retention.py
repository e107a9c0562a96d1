"""The policy for giving back the memory that is kept between runs."""

import time

LEAST_RELEASED = 4 << 20
"""The size below which memory is always kept."""
_SLACK = 4
"""The ratio of kept to needed bytes above which a run counts as small."""
_FIRST_STREAK, _LONGEST_STREAK = 64, 1024
_IDLE_SECONDS = 10.0


class Retention:
    """A policy that frees memory after a streak of small runs: many, or over a long time.

    Each release that proves premature makes the next streak longer, so that sizes which alternate
    end up keeping their memory. Threads may share it: a race only miscounts a run.
    """

    def __init__(self) -> None:
        self._streak_needed = _FIRST_STREAK
        self._streak, self._streak_began = 0, 0.0
        self._released = 0

    def should_release(self, kept: int, needed: int) -> bool:
        """Note a run that needs `needed` bytes. Return whether to free the `kept` bytes first."""
        if self._released and _SLACK * needed >= self._released:
            self._streak_needed, self._released = min(4 * self._streak_needed, _LONGEST_STREAK), 0
        if kept < LEAST_RELEASED or _SLACK * needed >= kept:
            self._streak = 0
            return False
        now = time.monotonic()
        if not self._streak:
            self._streak_began = now
        self._streak += 1
        if self._streak < self._streak_needed and now - self._streak_began < _IDLE_SECONDS:
            return False
        self._streak, self._released = 0, kept
        return True
