"""Rows are prepared side by side, each in a process, and then timed one at a time.

Nothing is timed, by us or by cuDNN, while another row uses the GPU or still compiles.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_ROUNDS, _CALLS = 10, 20
_TOLERANCES = {"float32": 1e-3, "float16": 3e-2}
"""Of the largest error, relative to the largest output."""
_PREPARING_SECONDS = 400


class Row(NamedTuple):
    network: str
    batch: int
    dtype: str


class Timing(NamedTuple):
    row: Row
    engine: str
    milliseconds: float | None = None
    share_of_peak: float | None = None
    """Its rate of arithmetic over that of a large matrix product in the same dtype."""
    problem: str | None = None
    """None, with no time either, for an engine that is not installed."""


class Bench:
    """One row's engines. Its methods are the stages, in order."""

    def __init__(self, row: Row, engines: Sequence[str]) -> None:
        from benchmarks.gpu.engines import Workload

        self._row, self._engines, self._work = row, engines, Workload(*row)
        self._runs: dict[str, Any] = {}
        self._untimed: list[Timing] = []

    def tune(self) -> None:
        self._work.tune()

    def prepare(self) -> None:
        """Make each engine, and hold its output to PyTorch's."""
        import torch

        from benchmarks.gpu.engines import ENGINES, UnavailableError

        work, row = self._work, self._row
        expected = work.module(work.torch_input).float()
        for engine in self._engines:
            try:
                run = ENGINES[engine](work)
                actual = [torch.from_dlpack(run()).float().clone() for _ in range(4)][-1]
                error = float((actual - expected).abs().max() / expected.abs().max())
                if not error <= _TOLERANCES[row.dtype]:
                    raise ValueError(f"its output is off by {error:.1e} of the largest")
                self._runs[engine] = run
            except UnavailableError:
                self._untimed.append(Timing(row, engine))
            except Exception as failure:  # One engine's failure leaves the others' figures.
                problem = f"{type(failure).__name__}: {failure}"
                self._untimed.append(Timing(row, engine, problem=problem))

    def time(self) -> list[Timing]:
        import torch

        from benchmarks.gpu.engines import peak_flops

        medians = _medians(self._runs, torch.cuda.synchronize)
        floor = self._work.count_flops() / peak_flops(self._row.dtype)
        timed = (Timing(self._row, name, 1000 * s, floor / s) for name, s in medians.items())
        return [*timed, *self._untimed]


def measure(rows: Sequence[Row], engines: Sequence[str]) -> Iterator[Timing]:
    """Time each row. One whose process dies, or is not ready in time, is ended and reported."""
    deadline = time.time() + _PREPARING_SECONDS
    workers = [_Worker(row, engines) for row in rows]
    try:
        for worker in workers:
            worker.answer(deadline)
        for worker in workers:
            worker.ask("tune")
            worker.answer(deadline)
        for worker in workers:
            worker.ask("prepare")
        for worker in workers:
            worker.answer(deadline)
        for row, worker in zip(rows, workers, strict=True):
            worker.ask("time")
            timings = worker.answer(time.time() + _PREPARING_SECONDS)
            yield from timings or (Timing(row, name, problem="did not finish") for name in engines)
    finally:
        for worker in workers:
            worker.end()


class _Worker:
    """A `Bench` in a process of its own."""

    def __init__(self, row: Row, engines: Sequence[str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(row, engines, theirs))
        self._process.start()
        theirs.close()

    def ask(self, stage: str) -> None:
        with suppress(OSError):
            self._pipe.send(stage)

    def answer(self, deadline: float) -> Any:
        with suppress(EOFError, OSError):
            if self._pipe.poll(max(deadline - time.time(), 0)):
                return self._pipe.recv()
        self.end()
        return None

    def end(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(row: Row, engines: Sequence[str], pipe: Any) -> None:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    import torch

    torch.set_grad_enabled(False)
    bench = Bench(row, engines)
    pipe.send(None)
    while True:
        pipe.send(getattr(bench, pipe.recv())())


def _medians(runs: dict[str, Any], wait: Any) -> dict[str, float]:
    """From each call until the GPU is idle. Engines take turns, so that drifts hit all alike."""
    times: dict[str, list[float]] = {engine: [] for engine in runs}
    wait()
    for _ in range(_ROUNDS):
        for engine, run in runs.items():
            for _call in range(_CALLS):
                start = time.perf_counter()
                run()
                wait()
                times[engine].append(time.perf_counter() - start)
    return {engine: statistics.median(each) for engine, each in times.items()}
