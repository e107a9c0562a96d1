"""The options that name a file to write. Each is checked before any work is done."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import interp
from interp.support.files import PAGE_SUFFIXES, checked_suffix, require_writable

from .options import OUTPUT_FILE, Decorator, combine

if TYPE_CHECKING:
    from interp.tools.writing.results import ResultsFile


def _checked(out: Path | None, suffixes: Sequence[str]) -> Path | None:
    if out:
        require_writable(out)
        try:
            checked_suffix(out, suffixes)
        except interp.InputError as error:
            raise click.BadParameter(str(error)) from error
    return out


def file_option(*names: str, suffixes: Sequence[str], text: str, **more: Any) -> Decorator:
    return click.option(
        *names,
        type=OUTPUT_FILE,
        metavar=f"FILE{suffixes[0]}",
        callback=lambda _, __, out: _checked(out, suffixes),
        help=text,
        **more,
    )


def _check_out(_: click.Context, __: click.Parameter, out: Path | None) -> Path | None:
    if not out:
        return None
    from interp.tools.writing.results import SUFFIXES

    return _checked(out, SUFFIXES)


def results_options(what: str) -> Decorator:
    formats = ".npz, .npy, .safetensors, .json, .csv, .tsv, .png or .wav"
    return combine(
        click.option(
            "-o",
            "--out",
            type=OUTPUT_FILE,
            metavar="FILE",
            callback=_check_out,
            help=f"Write the {what} as {formats}.",
        ),
        click.option(
            "--out-rate",
            type=click.IntRange(1, 1_000_000),
            metavar="HZ",
            help="The sample rate of -o FILE.wav, if the model does not state it.",
        ),
    )


def results_file(
    out: Path, rate: int | None, model: interp.Model, data: Mapping[str, Any], names: Sequence[str]
) -> ResultsFile:
    """Return the file for the values `names`, or their gradients, after checking that they fit."""
    from interp.ir.types import UNKNOWN
    from interp.tools.reading.audio import model_rate
    from interp.tools.writing.results import ResultsFile

    if rate and out.suffix.lower() != ".wav":
        raise click.UsageError("--out-rate is for -o FILE.wav")
    stated = model_rate(model, data)
    file = ResultsFile(out, rate or (stated.hertz if stated else None))
    if out.suffix.lower() != ".npz":  # An .npz holds anything, and inferring the types takes time.
        known = {info.name: info.type for info in (*model.inputs, *model.outputs)}
        if not known.keys() >= {*names}:
            with suppress(interp.ShapeError):  # The run explains it.
                known = {name: info.type for name, info in model.infer_shapes().items()}
        file.require_fit({name: known.get(name, UNKNOWN) for name in names})
    return file


def _check_report(_: click.Context, __: click.Parameter, out: Path | None) -> Path | None:
    if _checked(out, PAGE_SUFFIXES):
        from interp.tools.report.layout import require_graphviz

        require_graphviz()
    return out


report_option = click.option(
    "--report",
    type=OUTPUT_FILE,
    metavar="FILE.html",
    callback=_check_report,
    help="Also write the graph and the findings as one web page, which works offline.",
)
