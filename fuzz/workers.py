"""Jobs in processes of their own, so that a crash or a hang is an answer like any other."""

import faulthandler
import gc
import multiprocessing
import re
import resource
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from typing import IO, Generic, NamedTuple, Self, TypeVar

_Question = TypeVar("_Question")
_Answer = TypeVar("_Answer")

_PATIENCE = 10
"""A job that waits and does not compute has this many times its seconds, on a busy machine."""


class Death(NamedTuple):
    kind: str
    places: list[str]
    """The lines of interp that were running, the innermost first."""


class Worker(Generic[_Question, _Answer]):
    """A forked process that answers one question at a time, and is replaced when it dies.

    A job that takes more than `seconds` of processor time counts as a hang.
    """

    def __init__(self, job: Callable[[_Question], _Answer], seconds: float) -> None:
        self._job, self._seconds = job, seconds

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def ask(self, question: _Question) -> None:
        self.question = question
        self.connection.send(question)

    def answer(self) -> _Answer | Death:
        try:
            answer: _Answer = self.connection.recv()
        except (EOFError, ConnectionError):
            death = self._death()
            self._stop()
            self._start()
            return death
        return answer

    def _start(self) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, other_end = context.Pipe()
        self._last_words = tempfile.TemporaryFile("w+")  # noqa: SIM115 - `_stop` closes it.
        arguments = other_end, self._last_words
        self._process = context.Process(target=self._serve, args=arguments, daemon=True)
        self._process.start()
        other_end.close()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()
        self._last_words.close()

    def _death(self) -> Death:
        self._process.join()
        status = self._process.exitcode or 0
        cause = f"crash ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
        self._last_words.seek(0)
        stack = re.findall(
            r'File ".*/((?:interp|converters)/.*)", line (\d+)', self._last_words.read()
        )
        places = [f"{file}:{line}" for file, line in stack[:6]] or ["an unknown place"]
        return Death("hang" if -status in (signal.SIGPROF, signal.SIGALRM) else cause, places)

    def _serve(self, connection: Connection, last_words: IO[str]) -> None:
        self.connection.close()  # It then ends with its parent.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report.
        faulthandler.enable(last_words, all_threads=False)
        for number in (signal.SIGPROF, signal.SIGALRM):  # They end native code too.
            signal.signal(number, signal.SIG_DFL)
            faulthandler.register(number, last_words, all_threads=False, chain=True)
        gc.freeze()  # What the parent holds would make each collection slow.
        while True:
            try:
                question = connection.recv()
            except EOFError:
                return
            signal.setitimer(signal.ITIMER_PROF, self._seconds)
            signal.setitimer(signal.ITIMER_REAL, _PATIENCE * self._seconds)
            answer = self._job(question)
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(answer)


def answers(
    job: Callable[[_Question], _Answer],
    questions: Iterable[_Question],
    workers: int,
    seconds: float,
) -> Iterator[tuple[_Question, _Answer | Death]]:
    """Yield each question with its answer, as the workers finish."""
    with ExitStack() as stack:
        idle = [stack.enter_context(Worker(job, seconds)) for _ in range(workers)]
        busy, remaining = [], iter(questions)
        while True:
            for worker, question in zip(idle, remaining, strict=False):
                worker.ask(question)
                busy.append(worker)
            if not busy:
                return
            ready = wait([worker.connection for worker in busy])
            idle = [worker for worker in busy if worker.connection in ready]
            busy = [worker for worker in busy if worker not in idle]
            yield from ((worker.question, worker.answer()) for worker in idle)
