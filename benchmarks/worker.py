"""The process that holds one engine. It answers pickled requests on its standard streams.

Its memory is measured as the engine's, so it imports as little as it can.
"""

from __future__ import annotations

import os
import pickle
import resource
import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.engines import ENGINES, decoding

if TYPE_CHECKING:
    from models.inputs import Feeds

_MIN_CALLS = 3
_IDLE_WINDOW, _IDLE_TRIES = 0.05, 200


class Worker:
    """What every engine's process can be asked."""

    def wait_until_idle(self) -> None:
        """Thread pools spin after their last task, which would slow the engine that runs next."""
        for _ in range(_IDLE_TRIES):
            before = time.process_time()
            time.sleep(_IDLE_WINDOW)
            if time.process_time() - before < _IDLE_WINDOW / 50:
                return
        raise TimeoutError("its threads keep spinning between calls")

    def peak_memory(self) -> int:
        """In bytes. Linux's `getrusage` would count the parent's memory before the `exec`."""
        if sys.platform == "linux":
            status = Path("/proc/self/status").read_text()
            return 1024 * int(status.partition("VmHWM:")[2].split()[0])
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class ModelWorker(Worker):
    """Runs a model on given inputs."""

    def __init__(self, threads: str, engine: str, model: str, tokens: str) -> None:
        """An engine may end in `@FOLDER`, which holds another version of it."""
        engine, _, folder = engine.partition("@")
        sys.path[:0] = [folder] if folder else []
        self._load = partial(ENGINES[engine], Path(model), int(threads))
        self._run = decoding(self._load(), int(tokens)) if int(tokens) else self._load()

    def run(self, feeds: Feeds) -> Feeds:
        return self._run(feeds)

    def time_repeats(self, feeds: Feeds, seconds: float) -> list[float]:
        """The time of each of as many equal calls as fit in `seconds`."""
        self._run(feeds)  # Other engines have had the caches and the cores since the last round.
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < _MIN_CALLS or time.perf_counter() < deadline:
            times.append(self._time(feeds))
        return times

    def time_series(self, first: Feeds, series: list[Feeds]) -> float:
        """The total time of `series` on a model that is loaded anew and has seen only `first`."""
        del self._run
        self._run = self._load()
        self._run(first)
        return sum(map(self._time, series))

    def _time(self, feeds: Feeds) -> float:
        start = time.perf_counter()
        self._run(feeds)
        return time.perf_counter() - start


def serve(kind: type[Worker]) -> None:
    """Make a worker from the command line's arguments, and answer requests until there is none.

    A request is a method of the worker and its arguments. A reply is a problem or a result.
    """
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What an engine prints is no reply.
        try:
            worker = kind(*sys.argv[1:])
            while request := pickle.load(sys.stdin.buffer):
                method, arguments = request
                pickle.dump((None, getattr(worker, method)(*arguments)), replies)
                replies.flush()
        except Exception as error:
            pickle.dump((f"{type(error).__name__}: {error}", None), replies)


if __name__ == "__main__":
    serve(ModelWorker)
