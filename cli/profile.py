"""`interp profile`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import interp
from interp.support.files import TRACE_SUFFIXES
from interp.support.numbered import fold_rows

from .options import InputOptions, input_options, json_option, model_options, seconds_option
from .outputs import file_option, report_option
from .terminal import show_json, show_section, show_table, showing_compilation

if TYPE_CHECKING:
    from interp.tools.profiling.profile import Cost

_HEADINGS = "ms", "share", "GFLOP/s", "MiB moved", "calls", "tasks"
_MAX_FUSED = 4


@click.command()
@input_options
@click.option("--runs", type=click.IntRange(1), metavar="N", help="Profile exactly this many runs.")
@seconds_option("--seconds", 2.0, "How long to measure, without --runs.")
@click.option(
    "--top", type=click.IntRange(1), default=15, show_default=True, help="How many nodes to list."
)
@file_option(
    "--trace", suffixes=TRACE_SUFFIXES, text="Also write one run as a Chrome trace, for Perfetto."
)
@report_option
@model_options
@json_option
def profile(
    source: str,
    inputs: InputOptions,
    outputs: tuple[str, ...],
    runs: int | None,
    seconds: float,
    top: int,
    trace: Path | None,
    report: Path | None,
    as_json: bool,
    **engine: Any,
) -> None:
    """Show where the time of a run goes, by operator and by node.

    MODEL and its inputs are given as for `interp run`. The steps are those of the real plan, so a
    fused step is attributed to its costliest node.
    """
    from interp.tools.profiling.profile import profile

    with showing_compilation():
        model = interp.load(source, **engine)
        with inputs.feeding(model, outputs) as feeds:
            found = profile(model, feeds.data, outputs or None, runs=runs, seconds=seconds)
    if trace:
        found.trace(trace)
    if report:
        found.report(report, title=Path(source).name)
    if as_json:
        show_json(found.summary() | {"inputs": feeds.types()})
        return
    given = [(f"Input {name}", type_) for name, type_ in fold_rows(feeds.types().items())]
    show_table([*given, *found.facts().items()])
    nodes, whole = found.nodes, found.total.seconds
    operators = [(cost, f"{cost.name} ({', '.join(cost.kernels)})") for cost in found.operators]
    _show_costs("By operator", operators, whole)
    title = f"By node (the first {top} of {len(nodes):,})" if len(nodes) > top else "By node"
    _show_costs(title, [(cost, _with_fused(cost)) for cost in nodes[:top]], whole)


def _show_costs(title: str, costs: Sequence[tuple[Cost, str]], whole: float) -> None:
    rows = [(*_figures(cost, whole), name) for cost, name in costs]
    show_section(title, [(*_HEADINGS, ""), *rows] if rows else [], numbers=len(_HEADINGS))


def _figures(cost: Cost, whole: float) -> tuple[object, ...]:
    return (
        f"{1e3 * cost.seconds:,.3f}",
        f"{cost.seconds / (whole or 1):.1%}",
        f"{cost.flops_per_second / 1e9:,.1f}" if cost.flops else "-",
        f"{cost.bytes / 2**20:,.1f}" if cost.bytes else "-",
        cost.calls,
        cost.tasks,
    )


def _with_fused(cost: Cost) -> str:
    fused = cost.fused if len(cost.fused) <= _MAX_FUSED else [f"{len(cost.fused)} more"]
    return " + ".join([cost.name, *fused])
