"""Callers' arrays, held until the GPU has read them."""

import threading
from collections import deque
from typing import Any

_POLL_SECONDS = 0.05


class Borrowed:
    """A run returns before it is done, and the owner of an input that is dropped may reuse it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: deque[tuple[Any, object]] = deque()
        self._timer: threading.Timer | None = None

    def hold(self, arrays: object, event: Any) -> None:
        """Keep `arrays` alive until `event`, which comes after those of earlier calls."""
        with self._lock:
            self._held.append((event, arrays))
            self._release_done()

    def _release_done(self) -> None:
        while self._held and self._held[0][0].done:
            self._held.popleft()
        if self._held and not self._timer:
            self._timer = threading.Timer(_POLL_SECONDS, self._poll)
            self._timer.daemon = True
            self._timer.start()

    def _poll(self) -> None:
        with self._lock:
            self._timer = None
            self._release_done()
