"""Choose cases, and share them out among workers."""

import re
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from interp.backends.cpu.target import usable_cores
from interp.support.errors import Error

from .cases import Case, find_cases
from .check import Verdict
from .engines import Settings
from .expected import ATTEMPTS, reason_for
from .report import Result
from .suites import SUITES, suite_cases, suite_folder
from .workers import Worker


def select_cases(
    suites: Sequence[str] = (), folders: Sequence[Path] = (), pattern: str | re.Pattern[str] = ""
) -> list[Case]:
    """The cases whose names match. Without a suite or a folder, they are ONNX's node cases."""
    cases = [case for folder in folders for case in find_cases(folder, str(folder))]
    names = SUITES if "all" in suites else suites if suites or folders else ["node"]
    for name in dict.fromkeys(names):
        if not SUITES[name].is_onnx:
            cases += suite_cases(name)
        elif folder := suite_folder(name):
            cases += find_cases(folder, name)
        elif name in suites:
            raise Error(f"the suite {name} is not installed: {SUITES[name].summary}")
    wanted = re.compile(pattern)
    if chosen := [case for case in cases if wanted.search(case.name)]:
        return chosen
    raise Error(f"none of the {len(cases):,} cases has a name that matches {wanted.pattern}")


def run_cases(
    cases: Sequence[Case],
    settings: Settings,
    expected: Mapping[str, str],
    *,
    jobs: int | None = None,
    timeout: float = 120.0,
) -> Generator[Result, None, None]:
    """Each case's result, as it finishes. The workers end when the generator is closed."""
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
                    worker.give(case, ATTEMPTS if reason_for(case.name, expected) else 1)
            for case, verdict, seconds in _next_verdicts(workers):
                yield Result.of(case, verdict, reason_for(case.name, expected), seconds)


def _next_verdicts(workers: Sequence[Worker]) -> Iterator[tuple[Case, Verdict, float]]:
    """Wait until a worker speaks or runs out of time."""
    busy = [worker for worker in workers if not worker.is_idle]
    patience = min(worker.deadline for worker in busy) - time.monotonic()
    spoken = wait([worker.connection for worker in busy], max(patience, 0))
    now = time.monotonic()
    for worker in busy:
        if worker.connection in spoken or worker.deadline <= now:
            case, seconds = worker.case, now - worker.started
            if (verdict := worker.collect()) and case:
                yield case, verdict, seconds
