"""Where the time of a run goes, measured on the plan that runs anyway."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from interp.model.model import Model
from interp.runtime.backend import StepInfo
from interp.runtime.recording import Recording, StepRecord, recording
from interp.support.errors import InputError
from interp.tools.inspection.measured import flops_of_run
from interp.tools.inspection.planning import kernel_name
from interp.tools.profiling.timeline import own_seconds, write_trace
from interp.tools.profiling.timing import time_once, time_warm
from interp.tools.report import Column, write_report
from interp.tools.units import counted, show_bytes, show_flops, show_seconds

_Item = TypeVar("_Item")
_MIN_RUNS = 7
_MAX_RECORDS = 1_000_000
"""Unless a number of runs is asked for, measuring ends when this many steps are on record."""


@dataclass(frozen=True)
class Cost:
    """What some steps take in one run. A fused step counts for its dearest node."""

    name: str
    """That node's label, or in `Profile.operators` its operator."""
    nodes: tuple[str, ...]
    """All the nodes that the steps stand for."""
    kernels: tuple[str, ...]
    seconds: float
    flops: int
    bytes: int
    """Of the tensors that the steps read and write."""
    calls: int
    tasks: int
    """The pieces that threads share."""

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def fused(self) -> list[str]:
        """The operators of its other nodes."""
        return [label.partition(" ")[0] for label in self.nodes if label != self.name]


@dataclass(frozen=True)
class Profile:
    """Its lists have the dearest first, but for `steps`, which are in running order."""

    seconds: float
    """Of a run that is not profiled. What `steps` lack of this is spent between them."""
    runs: int
    peak_memory: int
    """The most bytes that the plan holds at once, weights apart."""
    steps: list[Cost] = field(repr=False)
    _model: Model = field(repr=False)
    _inputs: Mapping[str, object] = field(repr=False)
    _timeline: list[StepRecord] = field(repr=False)

    @property
    def nodes(self) -> list[Cost]:
        return _merged(self.steps, lambda step: step.name)

    @property
    def operators(self) -> list[Cost]:
        return _merged(self.steps, lambda step: step.name.partition(" ")[0])

    @property
    def total(self) -> Cost:
        return _sum("all steps", self.steps)

    def facts(self) -> dict[str, str]:
        """The whole run, in words."""
        total, rate = self.total, show_flops(self.total.flops / self.seconds)
        share = f"{total.seconds / self.seconds:.0%} of a run, in {counted(total.calls, 'call')}"
        facts = {
            "A run": f"{show_seconds(self.seconds)} (typical of {self.runs:,})",
            "Its steps": f"{show_seconds(total.seconds)} ({share})",
            "Arithmetic": f"{show_flops(total.flops)}, at {rate}/s",
        }
        if total.bytes:  # Only the steps of a plan's programs count their bytes.
            facts["Bytes moved"] = show_bytes(total.bytes)
            facts["Peak memory"] = f"{show_bytes(self.peak_memory)}, and weights"
        return facts

    def summary(self) -> dict[str, Any]:
        """All of it, as plain data."""
        total = self.total
        lists = {"operators": self.operators, "nodes": self.nodes, "steps": self.steps}
        return {
            "run_ms": 1e3 * self.seconds,
            "steps_ms": 1e3 * total.seconds,
            "runs": self.runs,
            "flops": total.flops,
            "bytes": total.bytes,
            "peak_memory_bytes": self.peak_memory,
        } | {key: list(map(_plain, costs)) for key, costs in lists.items()}

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Write a typical run as a Chrome trace, which Perfetto opens."""
        names = {step.nodes: step.name for step in self.steps}
        write_trace(path, self._timeline, names)

    def report(self, path: str | os.PathLike[str], title: str = "Profile") -> None:
        """Write the graph as a page, coloured by time."""
        nodes = self.nodes
        columns = [
            Column("time", {node.name: node.seconds for node in nodes}, "seconds"),
            Column("speed", {n.name: n.flops_per_second for n in nodes if n.flops}, "flop/s"),
            Column("moved", {node.name: node.bytes for node in nodes if node.bytes}, "bytes"),
        ]
        notes = {label: f"Its time counts for {n.name}." for n in nodes for label in n.nodes}
        notes |= {node.name: _how_it_runs(node) for node in nodes}
        model, inputs, facts = self._model, self._inputs, self.facts()
        write_report(
            path, model, title=title, inputs=inputs, columns=columns, facts=facts, notes=notes
        )


def profile(
    model: Model,
    inputs: Mapping[str, object],
    outputs: Iterable[str] | None = None,
    *,
    runs: int | None = None,
    seconds: float = 1.0,
) -> Profile:
    """Time the steps of `runs` warm runs, or else of as many as fit in `seconds`."""
    _check(model, runs, seconds)
    names = outputs if outputs is None or isinstance(outputs, str) else tuple(outputs)
    plain, recorded, recordings = _measure(lambda: model.run(inputs, names), runs, seconds)
    typical = _middle(recordings, lambda made: sum(own_seconds(made.steps)))
    median, run_seconds = typical[len(typical) // 2], fmean(_middle(plain, float))
    overhead = max(fmean(_middle(recorded, float)) - run_seconds, 0) / (len(median.steps) or 1)
    steps = _costs(typical, overhead, flops_of_run(*model.prepared(inputs, names)))
    return Profile(run_seconds, len(plain), median.peak_memory, steps, model, inputs, median.steps)


def _check(model: object, runs: object, seconds: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"profile takes what interp.load gives, not a {type(model).__name__}")
    if runs is not None and not (isinstance(runs, Integral) and int(runs) > 0):
        raise InputError(f"runs must be a count of 1 or more, but is {runs!r}")
    if not (isinstance(seconds, Real) and 0 < float(seconds) < float("inf")):
        raise InputError(f"seconds must be a positive number, but is {seconds!r}")


def _measure(
    run: Callable[[], object], runs: int | None, seconds: float
) -> tuple[list[float], list[float], list[Recording]]:
    """Plain and recorded runs take turns, so that both meet the machine in the same state."""
    time_warm(run, 1, seconds)
    plain: list[float] = []
    recorded: list[float] = []
    recordings: list[Recording] = []
    end, records = time.perf_counter() + (0 if runs else seconds), 0
    while len(plain) < (runs or _MIN_RUNS) or (
        time.perf_counter() < end and records < _MAX_RECORDS
    ):
        plain.append(time_once(run))
        with recording() as made:
            recorded.append(time_once(run))
        recordings.append(made)
        records += len(made.steps) + 1
    return plain, recorded, recordings


def _middle(items: list[_Item], key: Callable[[_Item], float]) -> list[_Item]:
    """The middle half. Its means shrug off outliers as medians do, and unlike them they add up."""
    quarter = (len(items) + 1) // 4
    return sorted(items, key=key)[quarter : len(items) - quarter]


class _Sample(NamedTuple):
    seconds: float
    bytes: int
    tasks: int


def _costs(recordings: list[Recording], overhead: float, flops: Mapping[str, int]) -> list[Cost]:
    samples: defaultdict[StepInfo, list[_Sample]] = defaultdict(list)
    for made in recordings:
        for step, seconds in zip(made.steps, own_seconds(made.steps, overhead), strict=True):
            samples[step.info].append(_Sample(seconds, step.bytes, step.tasks))
    means = {
        info: [total / len(recordings) for total in (*map(sum, zip(*own, strict=True)), len(own))]
        for info, own in samples.items()
    }
    # A node may have several steps, such as a copy and a product. Its arithmetic is the longest's.
    doers = {label: info for info in sorted(means, key=means.__getitem__) for label in info.labels}
    done = Counter[StepInfo]()
    for label, info in doers.items():
        done[info] += flops.get(label, 0)
    return [
        Cost(
            max(info.labels, key=lambda label: flops.get(label, 0), default="Output"),
            info.labels,
            (kernel_name(info),),
            seconds,
            done[info],
            round(moved),
            round(calls),
            round(tasks),
        )
        for info, (seconds, moved, tasks, calls) in means.items()
    ]


def _merged(steps: Iterable[Cost], key: Callable[[Cost], str]) -> list[Cost]:
    groups: defaultdict[str, list[Cost]] = defaultdict(list)
    for step in steps:
        groups[key(step)].append(step)
    return sorted((_sum(*group) for group in groups.items()), key=lambda cost: -cost.seconds)


def _sum(name: str, costs: Sequence[Cost]) -> Cost:
    nodes = dict.fromkeys(label for cost in costs for label in cost.nodes)
    kernels = dict.fromkeys(kernel for cost in costs for kernel in cost.kernels)
    amounts = ("seconds", "flops", "bytes", "calls", "tasks")
    totals = {key: sum(getattr(cost, key) for cost in costs) for key in amounts}
    return Cost(name, tuple(nodes), tuple(kernels), **totals)


def _plain(cost: Cost) -> dict[str, Any]:
    found = asdict(cost)
    found["ms"] = 1e3 * found.pop("seconds")
    return found | {"flops_per_second": cost.flops_per_second}


def _how_it_runs(node: Cost) -> str:
    how = f"Runs as {' and '.join(node.kernels)}. Calls: {node.calls:,}. Tasks: {node.tasks:,}."
    return f"{how} Fused with {', '.join(node.fused)}." if node.fused else how
