"""One workload on several engines: a check of the outputs, then interleaved rounds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.process import EngineError, EngineProcess
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Settings:
    engines: Sequence[str]
    threads: int
    rounds: int
    round_seconds: float = 0.5
    against: Path | None = None
    """A folder that another version of interp is installed in, which takes part as well."""


@dataclass
class Measurement:
    """Times are in seconds and memory is in bytes."""

    rounds: list[float] = field(default_factory=list)
    """For each round, the median time of a call or the total time of the series."""
    peak_memory: int | None = None
    problem: str | None = None
    """Why the engine has no time."""

    @property
    def seconds(self) -> float | None:
        return None if self.problem else median(self.rounds)


def measure(workload: Workload, settings: Settings) -> dict[str, Measurement]:
    with ExitStack() as running:
        return _Contest(workload, settings, running).hold()


class _Contest:
    def __init__(self, workload: Workload, settings: Settings, running: ExitStack) -> None:
        self._model, self._workload = workload.model(), workload
        self._first, self._series = workload.first(), workload.series()
        self._settings, self._running = settings, running
        engines = [name for name in workload.engines if name in settings.engines]
        others = [f"{workload.engines[0]}@{settings.against}"] if settings.against else []
        self._results = {name: Measurement() for name in (*engines, *others)}
        self._processes: dict[str, EngineProcess] = {}
        with self._start(workload.reference) as reference:
            self._checks = [(x, reference.ask("run", x)) for x in (self._first, *self._series)]

    def hold(self) -> dict[str, Measurement]:
        for engine, result in self._results.items():
            with self._dropping_on_failure(engine):
                if engine.startswith("interp"):
                    self._fill_cache(engine)
                self._processes[engine] = self._running.enter_context(self._start(engine))
                self._check(self._processes[engine], result)
        for index in range(self._settings.rounds):
            # The order flips so that a drift in the machine's speed favours nobody.
            for engine in list(self._processes)[:: -1 if index % 2 else 1]:
                with self._dropping_on_failure(engine):
                    self._results[engine].rounds.append(self._time_round(self._processes[engine]))
        return self._results

    def _start(self, engine: str) -> EngineProcess:
        threads, tokens = self._settings.threads, self._workload.tokens
        return EngineProcess(engine, self._model, threads, tokens)

    def _fill_cache(self, engine: str) -> None:
        """Compile in a process apart, so that the peak memory never includes the compiler's."""
        with self._start(engine) as process:
            process.ask("run", self._first)

    def _check(self, process: EngineProcess, result: Measurement) -> None:
        errors: dict[str, float] = {}
        for feeds, expected in self._checks:
            errors |= self._workload.compare(process.ask("run", feeds), expected)
        process.ask("wait_until_idle")
        for name, error in errors.items():
            against = self._workload.reference
            raise EngineError(f'"{name}" has a relative error of {error:.1e} against {against}')
        result.peak_memory = process.ask("peak_memory")

    def _time_round(self, process: EngineProcess) -> float:
        if self._series:
            seconds = process.ask("time_series", self._first, self._series)
        else:
            seconds = median(process.ask("time_repeats", self._first, self._settings.round_seconds))
        process.ask("wait_until_idle")
        return seconds

    @contextmanager
    def _dropping_on_failure(self, engine: str) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self._results[engine] = Measurement(problem=str(error))
            self._processes.pop(engine, None)
