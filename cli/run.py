"""`interp run`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import interp
from interp.support.numbered import fold_names

from .options import InputOptions, input_options, json_option, model_options
from .outputs import results_file, results_options
from .terminal import note, one_line, show, show_json, show_table, showing_compilation

if TYPE_CHECKING:
    from interp.model.stepping import Step
    from interp.tools.classes import RankedClass

_TOP = 5
_MAX_ROWS = 32


def _check_timeout(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise click.BadParameter(f"{seconds} is not a number of seconds above 0")
    return seconds


@click.command()
@input_options
@results_options("outputs")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N best classes.")
@click.option(
    "--labels",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The classes' names: one on each line, or JSON.",
)
@click.option("--trace", is_flag=True, help="Show the type, range and mean of each node's results.")
@click.option(
    "--check-finite",
    is_flag=True,
    help="If an output holds NaN or infinity, fail and name the node that brings it in.",
)
@click.option(
    "--timeout", type=float, metavar="S", callback=_check_timeout, help="Stop after S seconds."
)
@model_options
@json_option
def run(
    source: str,
    inputs: InputOptions,
    outputs: tuple[str, ...],
    out: Path | None,
    out_rate: int | None,
    top: int | None,
    labels: Path | None,
    trace: bool,
    check_finite: bool,
    timeout: float | None,
    as_json: bool,
    **engine: Any,
) -> None:
    """Run a model, and summarise or save its outputs.

    MODEL is a file, a folder that holds one, or hf://owner/repo/file. Without any -i, its inputs
    are generated.

    \b
    Examples:
      interp run model.onnx -i image=cat.npy -o out.npz
      interp run model.onnx -i ids=101,7592,102 -i mask=1,1,1
      interp run model.onnx -i cat.jpg --top 5 --labels classes.txt
      interp run model.onnx --dim batch=4 --output "*/Softmax*" --check-finite
      interp run inference.pdmodel -i words=ids.npy -i "words@LOD=[[0, 2, 5]]"
    """
    from interp.support.deadline import time_limit

    names = _label_names(labels) if labels else None
    with showing_compilation():
        model = interp.load(source, **engine)
    with (
        inputs.feeding(model, outputs) as feeds,
        time_limit(timeout) if timeout else nullcontext(),
    ):
        document: dict[str, Any] = {"generated": [info.name for info in feeds.generated]}
        wanted = model.names.matching(outputs) if outputs else model.outline.graph.outputs
        file = out and results_file(out, out_rate, model, feeds.data, [v.name for v in wanted])
        if trace:
            _trace(model.steps(feeds.data, outputs or None), document if as_json else None)
        with showing_compilation():
            results = model.run(feeds.data, outputs or None, timeout=timeout)
        if check_finite:
            _require_finite(model, feeds.data, outputs, results, document if as_json else None)
            document["non_finite"] = None
    best = _best_classes(results, top or _TOP, names) if top or names else {}
    if file:
        file.write(results)
    if as_json:
        from interp.tools.summary import describe

        described = {name: describe(data, values=not out) for name, data in results.items()}
        for name, rows in best.items():
            described[name]["top"] = [[each._asdict() for each in row] for row in rows]
        show_json({"outputs": described, **document, "file": out})
        return
    if best or not out:
        _show_results({name: results[name] for name in best} if out else results, best)
    if out:
        note(one_line(f"Wrote {', '.join(fold_names(results))} to {out}."))


def _label_names(path: Path) -> list[str]:
    from interp.tools.classes import read_labels

    return read_labels(path)


def _best_classes(
    results: dict[str, Any], count: int, names: list[str] | None
) -> dict[str, list[list[RankedClass]]]:
    from interp.tools.classes import top_of_outputs

    return top_of_outputs(results, count, names)


def _trace(steps: Iterator[Step], document: dict[str, Any] | None) -> None:
    """Print the steps, or add them to the JSON `document`, which a failure prints too."""
    from .steps import describe_step, show_steps

    if document is None:
        show_steps(steps)
        return
    try:
        document.setdefault("trace", []).extend(describe_step(step, "outputs") for step in steps)
    except interp.Error as error:
        show_json(document | {"error": str(error)})
        raise


def _require_finite(
    model: interp.Model,
    inputs: dict[str, Any],
    outputs: tuple[str, ...],
    results: dict[str, Any],
    document: dict[str, Any] | None,
) -> None:
    """Exit with status 1 if a result is not finite, and explain it as text or in `document`."""
    from interp.tools.debugging.finite import explain_non_finite

    from .steps import describe_finding

    if not (found := explain_non_finite(model, inputs, outputs or None, results)):
        note("Every output is finite.")
        return
    if document is None:
        show(str(found))
    else:
        show_json(document | {"non_finite": describe_finding(found)})
    raise SystemExit(1)


def _show_results(results: dict[str, Any], best: dict[str, list[list[RankedClass]]]) -> None:
    from interp.tools.summary import summarise

    for name, data in results.items():
        summary = summarise(data)
        show(f"{one_line(name)}: {summary.splitlines()[0] if name in best else summary}")
        if name in best:
            _show_classes(best[name])


def _show_classes(rows: list[list[RankedClass]]) -> None:
    for number, row in enumerate(rows[:_MAX_ROWS]):
        if len(rows) > 1:
            show(f"  row {number}")
        show_table(map(_class_cells, row), indent="    " if len(rows) > 1 else "  ")
    if len(rows) > _MAX_ROWS:
        show(f"  ... {len(rows) - _MAX_ROWS:,} more rows, which --json prints")


def _class_cells(best: RankedClass) -> list[str]:
    probability = [] if best.probability is None else [f"{best.probability:7.2%}"]
    return [f"[{best.index}]", f"{best.score:.6g}", *probability, best.label or ""]
