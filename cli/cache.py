"""`interp cache`."""

from typing import Any

import click

import interp

from .options import InputOptions, input_options, json_option, model_options
from .terminal import note, one_line, show, show_json, show_table, showing_compilation


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show, clear or warm the cache on disk.

    It holds compiled kernels, and the programs and weights of the models that were run, so that
    they start at once. Without a command, its folder and size are shown.
    """
    if not context.invoked_subcommand:
        _show_usage(as_json)
    elif as_json:
        raise click.UsageError(f"--json goes after {context.invoked_subcommand}")


@cache.command(name="show")
@json_option
def show_cache(as_json: bool) -> None:
    """Show the cache's folder and size."""
    _show_usage(as_json)


@cache.command()
@json_option
def clear(as_json: bool) -> None:
    """Delete all that the cache holds. Running programs keep working."""
    from interp.tools.caching import clear_cache
    from interp.tools.units import show_bytes

    deleted = clear_cache()
    if as_json:
        show_json({"deleted_bytes": deleted})
    else:
        show(f"Deleted {show_bytes(deleted)}.")


@cache.command()
@input_options
@model_options
@json_option
def warm(
    source: str, inputs: InputOptions, outputs: tuple[str, ...], as_json: bool, **engine: Any
) -> None:
    """Run a model once, so that the cache holds all that it needs.

    MODEL and its inputs are given as for `interp run`. Give the options that it will run with, and
    inputs of the usual sizes. The command fails if the cache cannot take the model.

    \b
    Example, in a Dockerfile:
      RUN interp cache warm model.onnx --dim batch=1 --dim tokens=64 --threads 2
    """
    from interp.tools.caching import require_cached

    with showing_compilation():
        model = interp.load(source, **engine)
    with inputs.feeding(model, outputs) as feeds, showing_compilation():
        model.run(feeds.data, outputs or None)
    if remark := require_cached(model):
        note(remark)
    _show_usage(as_json)


def _show_usage(as_json: bool) -> None:
    from interp.tools.caching import cache_usage
    from interp.tools.units import counted, show_bytes

    usage = cache_usage()
    if as_json:
        show_json(usage._asdict())
        return
    total = show_bytes(sum(usage.bytes.values()))
    show(f"{one_line(str(usage.folder))}: {total} of at most {show_bytes(usage.bound)}")
    rows = (
        (k, show_bytes(size), counted(usage.files[k], "file")) for k, size in usage.bytes.items()
    )
    show_table(rows, indent="  ")
