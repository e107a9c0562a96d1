"""Mutants in processes of their own, under caps on memory and time."""

import faulthandler
import gc
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import IO

from fuzz.samples import families
from fuzz.trial import Outcome, judged

_ADDRESS_SPACE = 4 << 30
_LIMITS = {"INTERP_MAX_MEMORY": 1 << 25, "INTERP_MAX_FOLDING": 1 << 25}
"""Far below the cap, so that mutants meet interp's own limits first, and stay quick."""
_PATIENCE = 10
"""A mutant that waits and does not compute has this many times its seconds, on a busy machine."""


def apply_caps() -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update({name: str(value) for name, value in _LIMITS.items()})


def outcomes(seeds: range, workers: int, seconds: float) -> Iterator[Outcome]:
    """A mutant that takes more than `seconds` of processor time counts as a hang."""
    families()  # Made before the fork, they are shared.
    busy = [_Worker(seeds[start::workers], seconds) for start in range(workers)]
    try:
        while busy := [worker for worker in busy if worker.seeds]:
            ready = wait([worker.connection for worker in busy])
            yield from (worker.collect() for worker in busy if worker.connection in ready)
    finally:
        for worker in busy:
            worker.stop()


class _Worker:
    def __init__(self, seeds: range, seconds: float) -> None:
        self.seeds, self._seconds = seeds, seconds
        """Those that it has yet to answer for."""
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, other_end = context.Pipe(duplex=False)
        self._last_words = tempfile.TemporaryFile("w+")  # noqa: SIM115 - `stop` closes it.
        arguments = self.seeds, self._seconds, other_end, self._last_words
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        other_end.close()

    def collect(self) -> Outcome:
        seed, self.seeds = self.seeds[0], self.seeds[1:]
        try:
            outcome: Outcome = self.connection.recv()
        except EOFError:
            outcome = self._death(seed)
            self.stop()
            self._start()
        if not self.seeds:
            self.stop()
        return outcome

    def _death(self, seed: int) -> Outcome:
        self._process.join()
        status = self._process.exitcode or 0
        cause = f"crash ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
        self._last_words.seek(0)
        stack = re.findall(
            r'File ".*/((?:interp|converters)/.*)", line (\d+)', self._last_words.read()
        )
        places = [f"{file}:{line}" for file, line in stack] or ["an unknown place"]
        kind = "hang" if -status in (signal.SIGPROF, signal.SIGALRM) else cause
        return Outcome(seed, "fault", f"{kind} at {places[0]}", " < ".join(places[1:6]))

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()
        self._last_words.close()


def _serve(seeds: range, seconds: float, connection: Connection, last_words: IO[str]) -> None:
    apply_caps()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report.
    faulthandler.enable(last_words, all_threads=False)
    for number in (signal.SIGPROF, signal.SIGALRM):  # They end native code too.
        signal.signal(number, signal.SIG_DFL)
        faulthandler.register(number, last_words, all_threads=False, chain=True)
    gc.freeze()  # The samples would make each collection slow.
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, _PATIENCE * seconds)
        connection.send(judged(seed))
