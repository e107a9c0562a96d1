"""The memory that several processes hold between them while they serve one model.

It is their proportional set size (PSS), in which a page that N processes map counts 1/N for each.
"""

import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.process import EngineError
from benchmarks.starts.install import Install, environment, output_of
from benchmarks.starts.timing import Job

PROCESSES = 4
HAS_PSS = Path("/proc/self/smaps_rollup").exists()

_SERVER = """
import sys
import numpy as np

engine, model, inputs, threads = sys.argv[1:]
if engine == "interp":
    import interp

    run = interp.load(model, threads=int(threads)).run
else:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    run = lambda feeds: session.run(None, feeds)
feeds = dict(np.load(inputs))
for _ in range(3):
    run(feeds)
print("ready", flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Sharing:
    pss: int
    """The sum over the processes, in bytes."""
    baseline: int
    """The PSS of like processes that serve a tiny model: Python's and the engine's own."""
    copies: float
    """The difference of the two, over the size of the model's file."""


def measure_sharing(
    install: Install, job: Job, tiny: Job, cache: Path, threads: int
) -> dict[str, Sharing]:
    """Measure each way to serve `job`. This fills `cache`, and makes folders beside it."""

    def warm(served: Job) -> int:
        output_of(*_server(install.python, "interp", served, threads), cache=cache)
        return total_pss(install.python, "interp", served, threads, cache)

    def cold(served: Job) -> int:
        with TemporaryDirectory(dir=cache.parent) as empty:
            return total_pss(install.python, "interp", served, threads, Path(empty))

    def peer(served: Job) -> int:
        return total_pss(install.peer_python, "onnxruntime", served, threads)

    ways = {"interp, warm": warm, "interp, together on an empty cache": cold, "ONNX Runtime": peer}
    size = job.model.stat().st_size
    sums = {title: (serve(job), serve(tiny)) for title, serve in ways.items()}
    return {title: Sharing(pss, base, (pss - base) / size) for title, (pss, base) in sums.items()}


def total_pss(python: Path, engine: str, job: Job, threads: int, cache: Path | None = None) -> int:
    """Start the servers together, and add up their PSS once all have run the model."""
    command = _server(python, engine, job, threads)
    with ExitStack() as running:
        servers = []
        for _ in range(PROCESSES):
            server = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment(cache)
            )
            servers.append(running.enter_context(server))
            running.callback(server.kill)
        for server in servers:
            if not (server.stdout and server.stdout.readline()):
                raise EngineError(f"a server on {engine} ended with status {server.wait()}")
        return sum(_pss(server.pid) for server in servers)


def _server(python: Path, engine: str, job: Job, threads: int) -> list[str]:
    """Return the command of a process that runs the model, and ends when its input does."""
    return list(map(str, (python, "-P", "-c", _SERVER, engine, *job, threads)))


def _pss(pid: int) -> int:
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return 1024 * int(rollup.partition("\nPss:")[2].split()[0])
