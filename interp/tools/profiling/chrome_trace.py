"""The recorded steps of one run, in Chrome's Trace Event Format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from interp.runtime.recording import StepRecord
from interp.support.files import TRACE_SUFFIXES, atomic_write, checked_suffix
from interp.tools.writing.json_data import dump_json

_THREAD = {"pid": 1, "tid": 1}


def write_trace(
    path: str | os.PathLike[str], steps: Sequence[StepRecord], names: Mapping[tuple[str, ...], str]
) -> None:
    """Write the steps to `path`. `names` has each step's name, by the labels of its nodes."""
    checked_suffix(Path(path), TRACE_SUFFIXES)
    origin = min((step.start for step in steps), default=0)
    events = [
        {"ph": "M", "name": "process_name", "args": {"name": "interp"}} | _THREAD,
        {"ph": "M", "name": "thread_name", "args": {"name": "steps"}} | _THREAD,
        *(
            _event(step, names[step.info.labels], origin)
            for step in sorted(steps, key=lambda step: step.start)
        ),
    ]
    with atomic_write(Path(path).expanduser()) as file:
        file.write(dump_json({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def _event(step: StepRecord, name: str, origin: float) -> dict[str, Any]:
    """Make a slice in microseconds, rounded to nanoseconds as slices that overlap are dropped."""
    start, end = (round(1e9 * (step.start - origin + after)) for after in (0, step.seconds))
    facts = {"nodes": step.info.labels, "bytes": step.bytes, "tasks": step.tasks}
    return _THREAD | {
        "ph": "X",
        "name": name,
        "cat": step.info.title,
        "ts": start / 1e3,
        "dur": (end - start) / 1e3,
        "args": facts,
    }
