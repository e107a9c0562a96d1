"""Measurements as JSON data, and that data as Markdown."""

import platform
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeAlias

from benchmarks.measure import Measurement, Settings
from benchmarks.workloads import HEADLINE

Record: TypeAlias = dict[str, Any]

_PEERS = {"ONNX Runtime": ["onnxruntime"], "the better peer": ["onnxruntime", "openvino"]}


def describe_setup(settings: Settings, peak: float) -> Record:
    versions = {}
    for engine in (name.partition("-")[0] for name in settings.engines):
        with suppress(PackageNotFoundError):
            versions[engine] = version(engine)
    return {
        "cpu": cpu_name(),
        "threads": settings.threads,
        "rounds": settings.rounds,
        "peak_flops": peak,
        "versions": versions,
    }


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def describe_workload(
    name: str, against: str, results: dict[str, Measurement], flops: int | None, peak: float
) -> list[Record]:
    """One record for each engine."""
    reference = results[against].seconds if against in results else None
    return [
        {
            "workload": name,
            "engine": engine,
            "seconds": (seconds := result.seconds),
            "ratio": seconds / reference if seconds and reference else None,
            "flops": flops,
            "share_of_peak": flops / seconds / peak if seconds and flops else None,
            **asdict(result),
        }
        for engine, result in results.items()
    ]


def speedups(records: list[Record]) -> dict[str, float]:
    """Geometric means over the headline rows, if interp and a peer ran them all."""
    times = {(each["workload"], each["engine"]): each["seconds"] for each in records}
    means = {}
    for title, peers in _PEERS.items():
        rows = [[times.get((name, engine)) for engine in ("interp", *peers)] for name in HEADLINE]
        complete: list[Any] = [each for each in rows if all(each)]
        if len(complete) == len(rows):
            means[title] = geometric_mean(min(theirs) / ours for ours, *theirs in complete)
    return means


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:#.3g}".rstrip(".") + " ms"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:.0f} MiB"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "workload": ("workload", str),
    "engine": ("engine", str),
    "seconds": ("time", _duration),
    "ratio": ("× reference", "{:.2f}".format),
    "share_of_peak": ("share of peak", "{:.0%}".format),
    "peak_memory": ("peak memory", mebibytes),
}


def markdown(setup: Record, records: list[Record]) -> str:
    versions = ", ".join(" ".join(pair) for pair in setup["versions"].items())
    lines = [
        f"{setup['cpu']}; threads: {setup['threads']}; rounds: {setup['rounds']};"
        f" measured peak: {setup['peak_flops'] / 1e9:.0f} GFLOP/s; {versions}",
        "",
        row(title for title, _ in _COLUMNS.values()),
        row("---" if show is str else "---:" for _, show in _COLUMNS.values()),
    ]
    for record in records:
        cells = ((record[key], show) for key, (_, show) in _COLUMNS.items())
        lines.append(row("–" if value is None else show(value) for value, show in cells))
    for peer, mean in speedups(records).items():
        lines.append(f"\nOver the headline rows, interp is {mean:.2f}× as fast as {peer}.")
    failed = (record for record in records if record["problem"])
    lines += ["\n{engine} fails on {workload}: {problem}".format_map(record) for record in failed]
    return "\n".join(lines)


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown. All columns but the first hold numbers."""
    return "\n".join(map(row, [titles, ["---", *["---:"] * (len(titles) - 1)], *rows]))
