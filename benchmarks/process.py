"""The benchmark's end of a worker's process."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self


class EngineError(Exception):
    """An engine cannot run a workload, or gives wrong outputs for it."""


class WorkerProcess:
    """A fresh process in which `module` serves a worker. Leaving the `with` block ends it."""

    def __init__(self, module: str, threads: int, *arguments: object) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, (threads, *arguments))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            env={**os.environ, **limits},
        )

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the worker."""
        assert self._process.stdout
        self._send((method, arguments))
        try:
            problem, result = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise EngineError(f"its process ended with status {self._process.wait()}") from None
        if problem:
            raise EngineError(" ".join(problem.split()))
        return result

    def _send(self, request: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # A worker that has failed has left its reason to read.
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._process.kill()
        self._send(None)
        self._process.communicate()


class EngineProcess(WorkerProcess):
    """A process in which `engine` loads `model`."""

    def __init__(self, engine: str, model: Path, threads: int, tokens: int = 0) -> None:
        super().__init__("benchmarks.worker", threads, engine, model.resolve(), tokens)
