"""The time and the peak memory of whole processes that run a model once."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.process import EngineError
from benchmarks.starts.install import Install, output_of
from models import digits
from models.agreement import disagreements

_ON_ONNXRUNTIME = """
import sys
import numpy as np
import onnxruntime

model, inputs, out, threads = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
names = [output.name for output in session.get_outputs()]
np.savez(out, **dict(zip(names, session.run(names, dict(np.load(inputs))))))
"""

# A child's `ru_maxrss` starts from its parent's, so the parent is a Python that imports nothing.
_LAUNCHER = """
import os, sys, time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Job(NamedTuple):
    """A model, and the .npz file of its inputs."""

    model: Path
    inputs: Path


class Usage(NamedTuple):
    seconds: float
    peak_memory: int
    """In bytes."""
    printed: str


@dataclass(frozen=True)
class Starts:
    """Medians over the rounds, in seconds and bytes."""

    cold: float
    """With an empty cache."""
    warm: float
    peer: float
    """ONNX Runtime's time."""
    warm_memory: float
    peer_memory: float


def time_process(*command: object, cache: Path | None = None) -> Usage:
    output = output_of(sys.executable, "-I", "-S", "-c", _LAUNCHER, *command, cache=cache)
    printed, _, figures = output.rstrip().rpartition("\n")
    seconds, rss = figures.split()
    return Usage(float(seconds), int(rss) * (1 if sys.platform == "darwin" else 1024), printed)


def time_starts(install: Install, job: Job, cache: Path, threads: int, rounds: int) -> Starts:
    """Time the three kinds of process in turns. This fills `cache`, and writes files beside it."""
    out = cache.with_name("out.npz")
    run = install.python, install.script, "run", job.model, "-i", job.inputs, "-o", out

    def peer() -> Usage:
        return time_process(install.peer_python, "-P", "-c", _ON_ONNXRUNTIME, *job, out, threads)

    def warm() -> Usage:
        return time_process(*run, "--threads", threads, cache=cache)

    def cold() -> Usage:
        return _time_cold(*run, "--threads", threads, scratch=cache.parent)

    def checked(start: Callable[[], Usage]) -> Usage:
        out.unlink()
        usage = start()
        with np.load(out) as actual:
            for name, error in disagreements(dict(actual), expected).items():
                raise EngineError(f'"{name}" has a relative error of {error:.1e}')
        return usage

    # The untimed runs leave bytecode, and the files in the page cache.
    peer()
    with np.load(out) as file:
        expected = dict(file)
    checked(warm)
    usages: dict[Callable[[], Usage], list[Usage]] = {cold: [], warm: [], peer: []}
    for index in range(rounds):
        # The order flips so that a drift in the machine's speed favours nobody.
        for start in list(usages)[:: -1 if index % 2 else 1]:
            usages[start].append(checked(start))
    seconds = [median(usage.seconds for usage in each) for each in usages.values()]
    memory = [median(usage.peak_memory for usage in usages[each]) for each in (warm, peer)]
    return Starts(*seconds, *memory)


def time_first_command(install: Install, scratch: Path, rounds: int) -> float:
    """Return the median time of the README's first command, with an empty cache."""
    run = install.python, install.script, "run", digits.MODEL, "-i", f"image={digits.SAMPLE}"
    usages = [_time_cold(*run, scratch=scratch) for _ in range(rounds)]
    for usage in usages:
        if f"[{digits.SAMPLE_DIGIT}]" not in usage.printed.splitlines()[1]:
            raise EngineError(f"the sample is misclassified:\n{usage.printed}")
    return median(usage.seconds for usage in usages)


def _time_cold(*command: object, scratch: Path) -> Usage:
    with TemporaryDirectory(dir=scratch) as cache:
        return time_process(*command, cache=Path(cache))
