"""Timing of calls, and the process's peak memory."""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np

_MIN_RUNS = 3
_WARM_UP_SECONDS = 0.1


def time_once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_warm(call: Callable[[], object], runs: int | None, seconds: float) -> list[float]:
    """Time `runs` calls, or else as many as fit in `seconds`, once caches and threads are warm."""
    _time_for(call, min(_WARM_UP_SECONDS, seconds), at_least=1)
    return _time_for(call, 0 if runs else seconds, at_least=runs or _MIN_RUNS)


def statistics(seconds: list[float]) -> dict[str, float]:
    least, median, slow = np.percentile(seconds, [0, 50, 90]).tolist()
    return {"median": median, "min": least, "p90": slow, "mean": float(np.mean(seconds))}


def _time_for(call: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    end = time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < at_least or time.perf_counter() < end:
        times.append(time_once(call))
    return times


def peak_rss() -> int:
    """Return the peak resident set size, in bytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
