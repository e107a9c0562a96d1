"""What the steps of a run cost, for whoever asks."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from interp.runtime.backend import StepInfo


class StepRecord(NamedTuple):
    info: StepInfo
    start: float
    """By `time.perf_counter`."""
    seconds: float
    """Those of a node with subgraphs include its steps, which have records of their own."""
    bytes: int
    """Of the buffers that it reads or writes, in full, each counted once."""
    tasks: int
    """The pieces that threads share. A definition is one."""


@dataclass
class Recording:
    steps: list[StepRecord] = field(default_factory=list)
    """In the order in which they ended."""
    peak_memory: int = 0
    """The most bytes that a segment held in its arena and its results."""


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)
current_recording = _current.get


@contextmanager
def recording() -> Iterator[Recording]:
    """Collects the steps of the runs that this thread makes inside."""
    token = _current.set(made := Recording())
    try:
        yield made
    finally:
        _current.reset(token)


def recorded(info: StepInfo) -> AbstractContextManager[None]:
    """Around a step that runs in Python, outside any program."""
    made = _current.get()
    return _NOTHING if made is None else _timing(made, info)


_NOTHING = nullcontext()


@contextmanager
def _timing(made: Recording, info: StepInfo) -> Iterator[None]:
    start = time.perf_counter()
    yield
    made.steps.append(StepRecord(info, start, time.perf_counter() - start, bytes=0, tasks=1))
