"""`interp batch`."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import interp

from .options import (
    OUTPUT_FILE,
    image_arguments,
    image_options,
    input_option,
    json_option,
    model_options,
    outputs_option,
)
from .terminal import note, show, show_json, showing_compilation, spinner

if TYPE_CHECKING:
    from interp.tools.batch.driver import BatchReport

_COUNT = click.IntRange(1)
_SECONDS_BETWEEN_LINES = 30
_JOB_OPTIONS = (
    *("inputs", "outputs", "id_column", "batch_size", "part_size", "overwrite"),
    *("engine", "workers", "address"),
)


@click.command(context_settings={"allow_extra_args": True})
@model_options
@click.argument("data", metavar="SOURCE")
@click.option(
    "-o", "--out", required=True, type=OUTPUT_FILE, metavar="DEST", help="The folder for results."
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="[INPUT=]COLUMNS",
    help="The columns of an input: one, A,B,C or FIRST..LAST. By default its name. Repeatable.",
)
@click.option("--id", "id_column", metavar="COLUMN", help="The rows' ids. By default, id.")
@input_option("An input that is the same for all rows. Repeatable.")
@image_options
@outputs_option
@click.option(
    "--batch-size", type=_COUNT, default=32, show_default=True, metavar="N", help="Rows in a run."
)
@click.option(
    "--part-size", type=_COUNT, metavar="N", help="Rows in a file. At most 1024 if unset."
)
@click.option("--overwrite", is_flag=True, help="Discard the results in DEST, and start again.")
@click.option(
    "--engine",
    type=click.Choice(["local", "ray"]),
    default="local",
    show_default=True,
    help="Run in this process, or on Ray Data.",
)
@click.option("--workers", type=_COUNT, metavar="N", help="Ray's workers, each with a model.")
@click.option("--address", metavar="HOST:PORT", help="Join this Ray, rather than start one.")
@json_option
def batch(
    source: str, data: str, out: Path, columns: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Run a model on every row of a data set, into Parquet files.

    SOURCE is a folder or a quoted glob of files, or a .parquet, .csv, .npz or .npy table. A bad row
    is recorded with its cause, and gives exit status 1. The same command resumes a stopped job.

    \b
    Examples:
      interp batch resnet.onnx photos/ -o scores --resize 256 --mean 0.5 --std 0.5
      interp batch minilm.onnx tokens.parquet -o vectors --id key --column input_ids=ids
      interp batch model.onnx table.csv -o results --engine ray --workers 4
    """
    if click.get_current_context().args:
        raise click.UsageError("there is one SOURCE: put a glob in quotes, as in 'photos/*.jpg'")
    job = {name: options.pop(name) for name in _JOB_OPTIONS} | image_arguments()
    if job["engine"] != "ray" and (job["workers"] or job["address"]):
        raise click.UsageError("--workers and --address are for --engine ray")
    with showing_compilation():
        model = interp.load(source, **options)
    with spinner() as say, _printing_log(), redirect_stdout(sys.stderr):  # Ray prints to stdout.
        say(f"Opening {data}")
        chosen = _columns_by_input(model, columns)
        report = interp.run_batch(
            model, data, out, columns=chosen, progress=_progress_callback(say), **job
        )
    if as_json:
        failures = [failure._asdict() for failure in report.first_failures]
        rate = report.rows_per_second
        show_json(vars(report) | {"first_failures": failures, "rows_per_second": rate})
    else:
        _show_summary(report)
    if report.failed:
        sys.exit(1)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Note: {record.getMessage()}.")


@contextmanager
def _printing_log() -> Iterator[None]:
    logger, handler = logging.getLogger("interp"), _NoteHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _columns_by_input(model: interp.Model, columns: Sequence[str]) -> dict[str, list[str]]:
    """Parse `--column`. Names may hold `=`, so the model's names decide where to split."""
    names = [info.name for info in model.inputs]
    chosen: dict[str, list[str]] = {}
    for text in columns:
        if starts := [name for name in names if text.startswith(f"{name}=")]:
            name = max(starts, key=len)
        elif "=" in text:
            name = text.partition("=")[0]
        elif len(names) == 1:
            name = names[0]
        else:
            raise click.UsageError(f"say which input {text!r} is for, as in --column INPUT={text}")
        chosen.setdefault(name, []).append(text.removeprefix(f"{name}="))
    return chosen


def _progress_callback(say: Callable[[str], None]) -> Callable[[BatchReport], None]:
    """Return a callback that updates the spinner, and prints a line to a log now and then."""
    last_line = time.monotonic()

    def show_progress(report: BatchReport) -> None:
        nonlocal last_line
        text = f"{report.done:,} of {report.rows:,} rows, {report.failed:,} failed"
        if rate := report.rows_per_second:
            left = timedelta(seconds=round((report.rows - report.done) / rate))
            text += f", {rate:,.1f} rows/s, {left} left"
        say(text)
        if not sys.stderr.isatty() and time.monotonic() > last_line + _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            note(text)

    return show_progress


def _show_summary(report: BatchReport) -> None:
    text = f"{report.rows:,} {'row is' if report.rows == 1 else 'rows are'} in {report.destination}"
    if report.resumed:
        text += f", {report.resumed:,} of them from before"
    if report.seconds:
        rate = f"{report.rows_per_second:,.1f} rows/s"
        runs = f"batches of up to {report.batch_size}" if report.batch_size > 1 else "one at a time"
        text += f" ({report.seconds:,.1f} s, {rate}, {runs})"
    show(f"{text}.")
    if report.failed:
        note(f'{report.failed:,} failed, and the column "error" says why. The first:')
        for row, id_, error in report.first_failures:
            cause = " ".join(error.removeprefix(f"{id_}: ").split())
            note(f"  row {row}{'' if id_ == str(row) else f', id {id_}'}: {cause}")
