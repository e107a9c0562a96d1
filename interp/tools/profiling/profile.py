"""The profiler: where a run's time goes, on the plan that `run` uses."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from statistics import fmean
from typing import Any, TypeVar

from interp.model.model import Model
from interp.program.steps import StepInfo
from interp.runtime.recording import Recording, StepRecord, recording
from interp.support.errors import InputError
from interp.tools.inspection.costs import flops_of_run
from interp.tools.profiling.chrome_trace import write_trace
from interp.tools.profiling.timing import time_once, time_warm
from interp.tools.report.page import Column, write_report
from interp.tools.units import counted, show_bytes, show_flops, show_seconds

_Item = TypeVar("_Item")
_MIN_RUNS = 7
_MAX_RECORDS = 1_000_000
"""The number of recorded steps at which measuring ends, unless `runs` is given."""


@dataclass(frozen=True)
class Cost:
    """The cost of some steps in one run. A fused step counts for its node with the most FLOPs."""

    name: str
    """That node's label, or in `Profile.operators` its operator."""
    nodes: tuple[str, ...]
    """All the nodes that the steps stand for."""
    kernels: tuple[str, ...]
    seconds: float
    flops: int
    bytes: int
    """The size of the tensors that the steps read and write."""
    calls: int
    tasks: int
    """The number of work items that threads share."""

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def fused(self) -> list[str]:
        """The operators of the nodes that are fused with the named one."""
        return [label.partition(" ")[0] for label in self.nodes if label != self.name]


@dataclass(frozen=True)
class Profile:
    """The costs of a run. `steps` are in running order, and other lists have the slowest first."""

    seconds: float
    """The time of a run that is not profiled, which includes that between the steps."""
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
        """Return the totals as text, by heading."""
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
        """Return the whole profile as plain data."""
        total = self.total
        lists = {"operators": self.operators, "nodes": self.nodes, "steps": self.steps}
        return {
            "run_ms": 1e3 * self.seconds,
            "steps_ms": 1e3 * total.seconds,
            "runs": self.runs,
            "flops": total.flops,
            "bytes": total.bytes,
            "peak_memory_bytes": self.peak_memory,
        } | {key: list(map(_as_data, costs)) for key, costs in lists.items()}

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Write a typical run as a Chrome trace, which Perfetto opens."""
        write_trace(path, self._timeline, {step.nodes: step.name for step in self.steps})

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
    if not isinstance(model, Model):
        raise InputError(f"profile takes what interp.load gives, not a {type(model).__name__}")
    if runs is not None and not (isinstance(runs, Integral) and int(runs) > 0):
        raise InputError(f"runs must be a count of 1 or more, but is {runs!r}")
    if not (isinstance(seconds, Real) and 0 < float(seconds) < float("inf")):
        raise InputError(f"seconds must be a positive number, but is {seconds!r}")
    names = outputs if outputs is None or isinstance(outputs, str) else tuple(outputs)
    plain, recorded, recordings = _measure(lambda: model.run(inputs, names), runs, seconds)
    typical = _middle_half(recordings, lambda made: sum(self_seconds(made.steps)))
    median, run_seconds = typical[len(typical) // 2], fmean(_middle_half(plain, float))
    overhead = max(fmean(_middle_half(recorded, float)) - run_seconds, 0) / (len(median.steps) or 1)
    steps = _costs(typical, overhead, flops_of_run(*model.prepared(inputs, names)))
    return Profile(run_seconds, len(plain), median.peak_memory, steps, model, inputs, median.steps)


def _measure(
    run: Callable[[], object], runs: int | None, seconds: float
) -> tuple[list[float], list[float], list[Recording]]:
    """Alternate plain and recorded runs, so that both meet the machine in the same state."""
    time_warm(run, 1, seconds)
    plain: list[float] = []
    recorded: list[float] = []
    recordings: list[Recording] = []
    end, least, records = time.perf_counter() + (0 if runs else seconds), runs or _MIN_RUNS, 0
    while len(plain) < least or (time.perf_counter() < end and records < _MAX_RECORDS):
        plain.append(time_once(run))
        with recording() as made:
            recorded.append(time_once(run))
        recordings.append(made)
        records += len(made.steps) + 1
    return plain, recorded, recordings


def _middle_half(items: list[_Item], key: Callable[[_Item], float]) -> list[_Item]:
    """Drop the outer quartiles. The rest's mean is as robust as a median, and means add up."""
    quarter = (len(items) + 1) // 4
    return sorted(items, key=key)[quarter : len(items) - quarter]


def self_seconds(steps: Sequence[StepRecord], overhead: float = 0) -> list[float]:
    """Return each step's time, less its subgraphs' steps and the `overhead` of recording each."""
    seconds = []
    outermost: list[StepRecord] = []
    for step in steps:
        inside = 0.0
        while outermost and outermost[-1].start > step.start:
            inside += outermost.pop().seconds + overhead
        outermost.append(step)
        seconds.append(max(step.seconds - inside, 0))
    return seconds


def _costs(recordings: list[Recording], overhead: float, flops: Mapping[str, int]) -> list[Cost]:
    samples: defaultdict[StepInfo, list[tuple[float, ...]]] = defaultdict(list)
    for made in recordings:
        for step, seconds in zip(made.steps, self_seconds(made.steps, overhead), strict=True):
            samples[step.info].append((seconds, step.bytes, step.tasks, 1))
    means = {
        info: [sum(column) / len(recordings) for column in zip(*own, strict=True)]
        for info, own in samples.items()
    }
    # A node may have several steps, such as a copy and a GEMM. Its FLOPs go to the longest.
    longest = {k: info for info in sorted(means, key=means.__getitem__) for k in info.labels}
    done = Counter[StepInfo]()
    for label, info in longest.items():
        done[info] += flops.get(label, 0)
    costs = []
    for info, (seconds, moved, tasks, calls) in means.items():
        name = max(info.labels, key=lambda label: flops.get(label, 0), default="Output")
        counts = done[info], round(moved), round(calls), round(tasks)
        costs.append(Cost(name, info.labels, (info.title,), seconds, *counts))
    return costs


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


def _as_data(cost: Cost) -> dict[str, Any]:
    found = asdict(cost)
    found["ms"] = 1e3 * found.pop("seconds")
    return found | {"flops_per_second": cost.flops_per_second}


def _how_it_runs(node: Cost) -> str:
    how = f"Runs as {' and '.join(node.kernels)}. Calls: {node.calls:,}. Tasks: {node.tasks:,}."
    return f"{how} Fused with {', '.join(node.fused)}." if node.fused else how
