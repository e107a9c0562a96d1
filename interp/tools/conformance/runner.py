"""Selecting cases, and running them in processes, so that a crash or a hang costs one case."""

import multiprocessing
import os
import re
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path

from interp.backends.cpu.target import usable_cores
from interp.support.errors import Error

from . import SUITES
from .cases import Case, find_cases
from .check import Verdict, check_case
from .engines import Settings, make_engine
from .expected import ATTEMPTS, reason_for
from .onnx_suites import suite_folder
from .paddle_suite import paddle_cases
from .report import Result

_MIN_START_SECONDS = 120.0


def select_cases(
    suites: Sequence[str] = (), folders: Sequence[Path] = (), pattern: str | re.Pattern[str] = ""
) -> list[Case]:
    """Return the cases whose names match: without a suite or a folder, ONNX's node cases."""
    cases = [case for folder in folders for case in find_cases(folder, str(folder))]
    names = SUITES if "all" in suites else suites if suites or folders else ["node"]
    for name in dict.fromkeys(names):
        if name == "paddle":
            cases += paddle_cases()
        elif folder := suite_folder(name):
            cases += find_cases(folder, name)
        elif name in suites:
            raise Error(f"the suite {name} is not installed: {SUITES[name]}")
    regex = re.compile(pattern)
    if chosen := [case for case in cases if regex.search(case.name)]:
        return chosen
    raise Error(f"none of the {len(cases):,} cases has a name that matches {regex.pattern}")


def run_cases(
    cases: Sequence[Case],
    settings: Settings,
    expected: Mapping[str, str],
    *,
    jobs: int | None = None,
    timeout: float = 120.0,
) -> Generator[Result, None, None]:
    """Yield results as cases finish. Closing the generator ends the workers."""
    cores = usable_cores()
    jobs = max(1, min(jobs or cores, len(cases)))
    settings = replace(settings, threads=settings.threads or max(1, cores // jobs))
    waiting = deque(cases)
    with ExitStack() as stack:
        workers = []
        for _ in range(jobs):
            workers.append(Worker(settings, timeout))
            stack.callback(workers[-1].stop)
        while waiting or any(worker.case for worker in workers):
            for worker in workers:
                if waiting and worker.is_idle:
                    case = waiting.popleft()
                    worker.submit(case, ATTEMPTS if reason_for(case.name, expected) else 1)
            for case, verdict, seconds in _next_verdicts(workers):
                yield Result.of(case, verdict, reason_for(case.name, expected), seconds)


class Worker:
    """A process that checks cases. Call `collect` once it has replied or its deadline is past."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self.case: Case | None = None
        self._start()

    def _start(self) -> None:
        # A fork would inherit the locks of threads that it does not inherit.
        context = multiprocessing.get_context("spawn")
        self.connection, other_end = context.Pipe()
        arguments = other_end, self._settings
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with _blocking_sigint():
            self._process.start()
        other_end.close()
        self._ready = False
        self._set_timeout(max(self._timeout, _MIN_START_SECONDS))

    def _set_timeout(self, seconds: float) -> None:
        self.started, self._limit = time.monotonic(), seconds

    @property
    def deadline(self) -> float:
        return self.started + self._limit

    @property
    def is_idle(self) -> bool:
        return self._ready and self.case is None

    def submit(self, case: Case, attempts: int) -> None:
        """Start a case, which passes only if all its attempts do."""
        self.case = case
        self._set_timeout(self._timeout)
        with suppress(OSError):  # It died while idle. `collect` finds that out.
            self.connection.send((case, attempts))

    def collect(self) -> Verdict | None:
        """Return the verdict on the case, or None if the process has only finished starting."""
        reply, self.case = self._receive(), None
        if isinstance(reply, Verdict):
            return reply
        if isinstance(reply, Error):
            raise reply
        if reply is None:
            self._ready = True
            return None
        if not self._ready:
            raise Error(f"the engine did not start: {reply}")
        self.stop()
        self._start()
        return Verdict(reply)

    def _receive(self) -> Verdict | Error | str | None:
        """Return a message from the process, or text that says why there is none."""
        try:
            if self.connection.poll():
                return self.connection.recv()
        except (EOFError, OSError):
            self._process.join(timeout=1)
        status = self._process.exitcode
        if status is None:
            return f"timed out after {self._limit:g} s"
        return f"crashed: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _next_verdicts(workers: Sequence[Worker]) -> Iterator[tuple[Case, Verdict, float]]:
    """Wait until a worker replies or runs out of time, and yield the finished cases."""
    busy = [worker for worker in workers if not worker.is_idle]
    wait_seconds = min(worker.deadline for worker in busy) - time.monotonic()
    ready = wait([worker.connection for worker in busy], max(wait_seconds, 0))
    now = time.monotonic()
    for worker in busy:
        if worker.connection in ready or worker.deadline <= now:
            case, seconds = worker.case, now - worker.started
            if (verdict := worker.collect()) and case:
                yield case, verdict, seconds


@contextmanager
def _blocking_sigint() -> Iterator[None]:
    """Block SIGINT, so that a process started inside leaves Ctrl-C to its parent."""
    resource_tracker.ensure_running()  # Starting it later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Connection, settings: Settings) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for stream in (1, 2):  # What an engine prints would spoil the report and the progress bar.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        engine = make_engine(settings)
    except Error as error:
        connection.send(error)
        return
    connection.send(None)
    while True:
        case, attempts = connection.recv()
        for _ in range(attempts):
            verdict = check_case(case, engine, settings)
            if verdict.failure is not None:
                break
        connection.send(verdict)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
