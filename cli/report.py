"""The `--report` option."""

from pathlib import Path

import click

from .options import OUTPUT_FILE


def check_writable(_: click.Context, __: click.Parameter, out: Path | None) -> Path | None:
    if out:
        from interp.tools.writing.files import require_writable

        if out.suffix.lower() in (".onnx", ".pdmodel", ".pdiparams", ".npy", ".npz", ".pb"):
            raise click.BadParameter(f"{out} is the name of a model or of its data")
        require_writable(out)
    return out


def _check_report(context: click.Context, option: click.Parameter, out: Path | None) -> Path | None:
    if out:
        from interp.tools.report.layout import require_graphviz

        require_graphviz()
    return check_writable(context, option, out)


report_option = click.option(
    "--report",
    type=OUTPUT_FILE,
    metavar="FILE.html",
    callback=_check_report,
    help="Also write the graph and the findings as one web page, which works offline.",
)
