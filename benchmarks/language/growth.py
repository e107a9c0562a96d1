"""What must not grow: a step's time with the cache's capacity, and memory with conversations."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise, product
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.language.engines import Interp
from benchmarks.language.rows import SHORT
from benchmarks.process import WorkerProcess
from models.language import prose

CAPACITIES = 256, 8192, 65_536
CONVERSATIONS = 10, 50, 100, 200
"""The counts after which memory is read."""
LONGEST_PROMPT, REPLY = 128, 16
_STEPS = 12


def time_capacities(
    folder: Path, engines: Sequence[str], threads: int, rounds: int
) -> dict[str, dict[int, float]]:
    """Return each engine's seconds for a step through IOBinding, at each capacity."""
    prompt = prose(folder, SHORT)
    times: dict[tuple[str, int], list[float]] = {key: [] for key in product(engines, CAPACITIES)}
    with ExitStack() as running:
        workers = {
            engine: running.enter_context(
                WorkerProcess("benchmarks.language.binding", threads, engine, folder.resolve())
            )
            for engine in engines
        }
        for index in range(rounds):
            for engine, capacity in list(times)[:: -1 if index % 2 else 1]:
                seconds = workers[engine].ask("time_step", capacity, prompt, _STEPS)
                times[engine, capacity].append(seconds)
                workers[engine].ask("wait_until_idle")
    return {engine: {n: median(times[engine, n]) for n in CAPACITIES} for engine in engines}


def memory_over_conversations(folder: Path, threads: int) -> dict[int, int]:
    """Return the peak bytes of one `Generator`'s process, after each count of conversations."""
    text, random = prose(folder, CONVERSATIONS[-1] + LONGEST_PROMPT), np.random.default_rng(0)
    # The longest comes first, so that any later growth is a leak.
    lengths = [LONGEST_PROMPT, *random.integers(1, LONGEST_PROMPT, CONVERSATIONS[-1] - 1)]
    prompts = [text[start : start + length] for start, length in enumerate(lengths)]
    with ExitStack() as running:  # Planning's memory would hide a leak.
        Interp(folder, threads, running).ask("converse", prompts[:1], REPLY)
    peaks = {}
    with ExitStack() as running:
        engine = Interp(folder, threads, running)
        for done, count in pairwise([0, *CONVERSATIONS]):
            engine.ask("converse", prompts[done:count], REPLY)
            peaks[count] = engine.ask("peak_memory")
    return peaks
