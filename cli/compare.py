"""`interp compare`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import interp
from interp.tools.units import counted, show_error

from .options import (
    InputOptions,
    engine_options,
    input_options,
    json_option,
    plugin_option,
    rules_option,
)
from .outputs import report_option
from .terminal import note, one_line, show, show_json, show_table, spinner

if TYPE_CHECKING:
    from interp.tools.debugging.compare import ModelSpec
    from interp.tools.debugging.comparison import ComparedNode, Comparison


def _check_bound(_: click.Context, __: click.Parameter, bound: float | None) -> float | None:
    if bound is not None and not 0 <= bound < math.inf:
        raise click.BadParameter(f"{bound} is not a finite number of 0 or more")
    return bound


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="[REFERENCE] MODEL")
@click.option(
    "--against",
    metavar="WAY",
    help="How the reference runs: unoptimized, onnxruntime, or on a device such as cpu. "
    "By default unoptimized for one model, and like MODEL for two.",
)
@input_options
@click.option(
    "--rtol",
    type=float,
    callback=_check_bound,
    metavar="R",
    help="The tolerance, as a share of a value's largest magnitude. 1e-4 for float32.",
)
@click.option(
    "--atol",
    default=1e-6,
    show_default=True,
    callback=_check_bound,
    metavar="A",
    help="An absolute tolerance, added to that.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    metavar="N",
    help="List the N nodes that make the most error.",
)
@click.option(
    "--case",
    type=click.Path(path_type=Path, readable=False),
    metavar="FOLDER",
    help="Write the first node over the tolerance as a case for `interp conformance`.",
)
@report_option
@engine_options
@rules_option
@plugin_option
@json_option
def compare(
    sources: tuple[str, ...],
    against: str | None,
    inputs: InputOptions,
    outputs: tuple[str, ...],
    rtol: float | None,
    atol: float,
    top: int,
    case: Path | None,
    report: Path | None,
    as_json: bool,
    **engine: Any,
) -> None:
    """Compare two runs value by value, and find the first node at which they differ.

    Each node of MODEL is also run on the reference's values. That separates the error which it
    makes from the error which it inherits. The exit status is 1 if anything is over the tolerance.

    \b
    Examples:
      interp compare model.onnx model_int8.onnx -i inputs.npz
      interp compare inference.pdmodel model.onnx --case case/
      interp compare model.onnx --against onnxruntime
      interp compare model.onnx --device cuda --against cpu
    """
    if len(sources) > 2:
        raise click.UsageError(f"compare takes one model or two, not {len(sources)}")
    from interp.tools.debugging.case import require_case_folder
    from interp.tools.debugging.compare import compare_specs
    from interp.tools.debugging.difference import Tolerance

    if case:
        require_case_folder(case)
    reference, candidate = _specs(sources, against, engine)
    fed = max(reference.model, candidate.model, key=lambda model: len(model.inputs))
    with inputs.feeding(fed, outputs) as feeds, spinner() as say:
        say("Running both sides, node by node")
        tolerance = Tolerance(rtol, atol)
        found = compare_specs(reference, candidate, feeds.data, outputs or None, tolerance)
    if case and found.first:
        found.write_case(case)
    if report:
        found.report(report)
    if as_json:
        generated = [info.name for info in feeds.generated]
        files = {"case": case if found.first else None, "report": report}
        show_json(found.summary() | {"generated": generated} | files)
    else:
        count = counted(len(found.nodes), "value")
        show_table([("Reference", reference), ("Candidate", candidate), ("Compared", count)])
        _show_errors(found, top)
        if case and found.first:
            note(f"Wrote the case to {case}. It fails for as long as the two results differ.")
        elif case:
            note("No node is over the tolerance, so no case was written.")
        if report:
            note(f"Wrote {report}.")
    if found.differs:
        raise SystemExit(1)


def _specs(
    sources: tuple[str, ...], against: str | None, engine: dict[str, Any]
) -> tuple[ModelSpec, ModelSpec]:
    from interp.tools.debugging.compare import ModelSpec
    from interp.tools.debugging.graph_runner import ONNX_RUNTIME, UNOPTIMIZED

    against = against or (UNOPTIMIZED if len(sources) == 1 else None)
    mode = against if against in (UNOPTIMIZED, ONNX_RUNTIME) else None
    if len(sources) == 1 and mode == UNOPTIMIZED and not engine["optimize"]:
        raise click.UsageError("both sides would be unoptimized: choose another with --against")
    candidate = ModelSpec(interp.load(sources[-1], **engine))
    if len(sources) == 1 and mode:
        return candidate._replace(mode=mode), candidate
    if against:  # The options that say how to run are the candidate's alone.
        engine = {key: engine[key] for key in ("threads", "paddle_rules")}
        engine["device"] = "cpu" if mode else against
    try:
        return ModelSpec(interp.load(sources[0], **engine), mode), candidate
    except interp.DeviceError as error:
        error.add_note(f"--against takes a device, {UNOPTIMIZED} or {ONNX_RUNTIME}.")
        raise


def _show_errors(found: Comparison, top: int) -> None:
    for label in found.random:
        show(one_line(f"{label} is random, so both sides take the reference's numbers."))
    show()
    outputs = [
        (y.name, show_error(y.error.relative), f"differs: {y.error}" * y.differs or "agrees")
        for y in found.outputs
    ]
    show_table([("output", "error", ""), *outputs])
    if worst := [node for node in found.ranked()[:top] if node.own.absolute]:
        show()
        show_table([("makes", "rms", "inherits", "total", "node"), *map(_row, worst)])
    show(f"\n{found}")


def _row(node: ComparedNode) -> tuple[str, ...]:
    others = f" and {len(node.nodes) - 1} more" * (len(node.nodes) > 1)
    errors = node.own.relative, node.own.rms, node.inherited.relative, node.total.relative
    return *map(show_error, errors), f"{node}{others}"
