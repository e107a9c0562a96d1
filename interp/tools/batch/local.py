"""The engine that needs no server: one thread reads ahead, one runs the model, and one writes."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from interp.tools.batch.job import Chunk, Job
from interp.tools.batch.stacking import Outcome

Keep: TypeAlias = Callable[[int, Any], None]
"""Takes a finished part's number and content."""


def run_locally(job: Job, parts: Sequence[int], keep: Keep) -> None:
    """At most three parts are in memory. The model stays on this thread, which Ctrl-C reaches."""

    def write(part: int, chunk: Chunk, outcomes: list[Outcome]) -> None:
        keep(part, job.encode(chunk, outcomes))

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        readings = (reader.submit(job.read, job.rows_of(part)) for part in parts)
        reading = next(readings)
        writing: Future[None] = writer.submit(lambda: None)
        for part in parts:
            chunk = reading.result()
            reading = next(readings, reading)
            outcomes = job.run(chunk)
            writing.result()
            writing = writer.submit(write, part, chunk._replace(rows=[]), outcomes)
            del outcomes
        writing.result()
