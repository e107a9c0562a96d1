"""`interp inspect`."""

from __future__ import annotations

from pathlib import Path
from textwrap import indent, shorten
from typing import TYPE_CHECKING, Any

import click

import interp
from interp.support.numbered import fold_rows

from .options import dim_option, json_option, model_options
from .outputs import report_option
from .terminal import note, show, show_json, show_section, show_table, showing_compilation

if TYPE_CHECKING:
    from interp.tools.inspection.inspection import Inspection


@click.command()
@click.option("--shapes", is_flag=True, help="Also list every node, with its outputs' types.")
@dim_option
@click.option(
    "--stage",
    type=click.Choice(["loaded", "typed", "simplified", "recognised", "lowered"]),
    help="Also print the graph as it is after this stage.",
)
@click.option("--fusions", is_flag=True, help="Also list the fusions made and declined, and why.")
@report_option
@model_options
@json_option
def inspect(
    source: str,
    shapes: bool,
    dims: dict[str, int],
    stage: str | None,
    fusions: bool,
    report: Path | None,
    as_json: bool,
    **engine: Any,
) -> None:
    """Show a model's inputs, outputs, operators, cost and problems.

    MODEL is a file, a folder that holds one, or hf://owner/repo/file. It is not run, so a model
    that cannot run is shown too.
    """
    from interp.tools.inspection.inspection import inspect

    inspection = inspect(source, dims, **engine)
    found = inspection.summary() | ({"nodes": inspection.nodes()} if shapes else {})
    with showing_compilation():
        found |= _plan_findings(inspection, stage, fusions)
    if report:
        inspection.report(report, title=Path(source).name)
    if as_json:
        show_json(found)
    else:
        _show_model(found, inspection.costs())
        _show_findings(found)
    if unplanned := found.get("unplanned"):
        note(f"{len(unplanned):,} nodes cannot be planned before a run, from {unplanned[0]} on.")
    needs_types = bool(shapes or dims or fusions or stage not in (None, "loaded"))
    if problems := [each for each in inspection.problems if needs_types or each.is_unreadable]:
        others = f"\nIt has {len(problems) - 1:,} more problems." * (len(problems) > 1)
        raise interp.ModelError(f"{source}: cannot run: {problems[0]}{others}")


def _plan_findings(inspection: Inspection, stage: str | None, fusions: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"stage": stage, "graph": inspection.text(stage)} if stage else {}
    if fusions:
        found["fusions"] = [
            {"rule": rule, "nodes": labels, "made": objection is None, "reason": objection}
            for rule, labels, objection in inspection.fusions
        ]
    if (host_steps := inspection.host_steps) is not None:
        found["host_steps"] = [step.labels for step in host_steps]
    if fusions or host_steps is not None or stage not in (None, "loaded", "typed"):
        found["unplanned"] = inspection.unplanned
    return found


def _show_model(found: dict[str, Any], costs: dict[str, str]) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in found["opsets"].items())
    show_table(
        [
            ("Format", found["format"]),
            ("Opsets", opsets),
            ("Parameters", f"{found['parameters']:,} ({found['weight_bytes']:,} bytes)"),
        ]
    )
    show_section("Metadata", [(key, shorten(text, 80)) for key, text in found["metadata"].items()])
    for role in ("inputs", "outputs"):
        show_section(role.title(), fold_rows((each["name"], each["type"]) for each in found[role]))
    show_section(f"Operators ({found['node_count']:,} nodes)", found["operators"].items())
    show_section("Cost", costs.items())
    show_section(
        "Nodes",
        [
            (node["operator"], node["name"], value["name"], value["type"])
            for node in found.get("nodes", ())
            for value in node["outputs"]
        ],
    )


def _show_findings(found: dict[str, Any]) -> None:
    show_section(
        "Conditions on the inputs' dims",
        [
            (each["condition"], each["node"] + ", unless it broadcasts a 1" * each["broadcast"])
            for each in found["conditions"]
        ],
    )
    if "graph" in found:
        show(f"\nThe graph, {found['stage']}\n{indent(found['graph'], '  ')}")
    if "fusions" in found:
        _show_fusions(found["fusions"])
    if "host_steps" in found:
        steps = [(" + ".join(labels),) for labels in found["host_steps"]]
        show_section(f"Steps on the host ({len(steps):,})", steps or [("none",)])
    if problems := found["problems"]:
        show(f"\nProblems ({len(problems):,})")
        for problem in problems:
            show(indent(problem["message"], "  "))


def _show_fusions(fusions: list[dict[str, Any]]) -> None:
    made = [(each["rule"], _chain_label(each["nodes"])) for each in fusions if each["made"]]
    declined = [
        (each["rule"], f"{_chain_label(each['nodes'])}: {each['reason']}")
        for each in fusions
        if not each["made"]
    ]
    show_section(f"Fusions made ({len(made):,})", made or [("none", "")])
    show_section(f"Fusions declined ({len(declined):,})", declined or [("none", "")])


def _chain_label(labels: list[str]) -> str:
    """Join the nodes' operators with `+`. Only the last is named, which identifies the chain."""
    return " + ".join([*(label.partition(" ")[0] for label in labels[:-1]), labels[-1]])
