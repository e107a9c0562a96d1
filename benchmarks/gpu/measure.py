"""Rows are prepared side by side, each in a process, and then timed one at a time."""

import multiprocessing
import os
import queue
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from threading import BrokenBarrierError
from typing import Any, NamedTuple

_PREPARING_SECONDS, _ALL_SECONDS = 330, 450
_ROUNDS, _CALLS = 5, 10
_TOLERANCES = {"float32": 1e-3, "float16": 3e-2}
"""Of the largest error, relative to the largest output."""


class Row(NamedTuple):
    network: str
    batch: int
    dtype: str


class Timing(NamedTuple):
    row: Row
    engine: str
    milliseconds: float | None = None
    problem: str | None = None
    """None, with no time either, for an engine that is not installed."""


def measure(rows: Sequence[Row], engines: Sequence[str]) -> Iterator[Timing]:
    """What is not done in time is reported as such."""
    context = multiprocessing.get_context("spawn")
    results, prepared, turn = context.Queue(), context.Barrier(len(rows)), context.Lock()
    start = time.time()
    shared = engines, start + _PREPARING_SECONDS, prepared, turn, results
    workers = [context.Process(target=_work, args=(row, *shared)) for row in rows]
    waiting = dict.fromkeys((row, engine) for row in rows for engine in engines)
    try:
        for worker in workers:
            worker.start()
        while waiting and time.time() < start + _ALL_SECONDS:
            is_over = not any(worker.is_alive() for worker in workers)
            try:
                timing = results.get(timeout=1)
            except queue.Empty:
                if is_over:
                    break
            else:
                del waiting[timing.row, timing.engine]
                yield timing
    finally:
        for worker in filter(lambda each: each.is_alive(), workers):
            worker.join(2)
            worker.kill()
    yield from (Timing(row, engine, problem="did not finish") for row, engine in waiting)


def _work(
    row: Row, engines: Sequence[str], deadline: float, prepared: Any, turn: Any, results: Any
) -> None:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    import torch

    from benchmarks.gpu.engines import ENGINES, UnavailableError, Workload

    runs = {}
    try:
        work = Workload(*row)
        expected = work.module(work.input).float()
        for engine in engines:
            try:
                run = ENGINES[engine](work)
                actual = [torch.from_dlpack(run()).float() for _ in range(3)][-1]
                error = float((actual - expected).abs().max() / expected.abs().max())
                if not error <= _TOLERANCES[row.dtype]:
                    raise ValueError(f"its output is off by {error:.1e} of the largest")
                runs[engine] = run
            except UnavailableError:
                results.put(Timing(row, engine))
            except Exception as failure:  # One engine's failure leaves the others' figures.
                results.put(Timing(row, engine, problem=f"{type(failure).__name__}: {failure}"))
    finally:
        with suppress(BrokenBarrierError):
            prepared.wait(max(deadline - time.time(), 0))
    with turn:
        for engine, seconds in _medians(runs, torch.cuda.synchronize).items():
            results.put(Timing(row, engine, 1000 * seconds))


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
