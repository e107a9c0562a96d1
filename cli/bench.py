"""`interp bench`."""

import time
from typing import Any

import click

import interp
from interp.support.numbered import fold_rows
from interp.tools.units import show_seconds

from .options import InputOptions, input_options, json_option, model_options, seconds_option
from .terminal import show_json, show_table, showing_compilation


@click.command()
@input_options
@click.option("--runs", type=click.IntRange(1), metavar="N", help="Time exactly this many runs.")
@seconds_option("--seconds", 2.0, "How long to measure, without --runs.")
@model_options
@json_option
def bench(
    source: str,
    inputs: InputOptions,
    outputs: tuple[str, ...],
    runs: int | None,
    seconds: float,
    as_json: bool,
    **engine: Any,
) -> None:
    """Time a model: loading, the first run and warm runs.

    MODEL and its inputs are given as for `interp run`.
    """
    from interp.tools.profiling.timing import peak_rss, statistics, time_once, time_warm

    with showing_compilation():
        start = time.perf_counter()
        model = interp.load(source, **engine)
        times = {"load": time.perf_counter() - start}
        with inputs.feeding(model, outputs) as feeds:
            times["first_run"] = time_once(lambda: model.run(feeds.data, outputs or None))
    warm = time_warm(lambda: model.run(feeds.data, outputs or None), runs, seconds)
    times |= statistics(warm)
    if as_json:
        milliseconds = {f"{name}_ms": 1e3 * value for name, value in times.items()}
        counts = {"runs": len(warm), "peak_memory_bytes": peak_rss()}
        show_json(milliseconds | counts | {"inputs": feeds.types()} | engine)
        return
    show_table(
        [
            *((f"input {name}", type_) for name, type_ in fold_rows(feeds.types().items())),
            *((name.replace("_", " "), show_seconds(value)) for name, value in times.items()),
            ("warm runs", f"{len(warm):,}"),
            ("peak memory", f"{peak_rss() / 2**20:,.0f} MiB"),
        ]
    )
