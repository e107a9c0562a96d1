"""`python -m benchmarks`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from benchmarks.engines import ENGINES, SEED
from benchmarks.flops import count_flops
from benchmarks.language import measure as language
from benchmarks.language.report import markdown as language_markdown
from benchmarks.measure import Settings, measure
from benchmarks.peak import measure_peak
from benchmarks.process import EngineError
from benchmarks.report import Record, describe_setup, describe_workload, markdown, speedups
from benchmarks.starts.measure import DEFAULT_MODELS, MODELS, ROUNDS, Figures, measure_starts
from benchmarks.starts.report import markdown as starts_markdown
from benchmarks.workloads import DEFAULT_WORKLOADS, WORKLOADS
from interp import Error
from models.sources import BuildError


def _engine_list(context: click.Context, option: click.Parameter, text: str) -> list[str]:
    known = click.Choice(list(ENGINES))
    return [known.convert(name, option, context) for name in dict.fromkeys(text.split(","))]


@click.command(
    context_settings={"show_default": True},
    epilog=f"Workloads: {', '.join(WORKLOADS)}. The default is {', '.join(DEFAULT_WORKLOADS)}.",
)
@click.argument("workloads", type=click.Choice(list(WORKLOADS)), nargs=-1, metavar="[WORKLOAD]...")
@click.option("--threads", type=click.IntRange(1), default=2, help="For every engine.")
@click.option("--rounds", type=click.IntRange(1), default=7, help="Turns that each engine takes.")
@click.option("--engines", default=",".join(ENGINES), callback=_engine_list, help="With commas.")
@click.option("--starts/--no-starts", default=True, help="Also run `benchmarks.starts`.")
@click.option(
    "--language/--no-language",
    "with_language",
    default=None,
    help="Also run `benchmarks.language`. The default is to do so if no workload is named.",
)
@click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Also time the interp that `pip install --no-deps --target` has put in this folder.",
)
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the ratios to this file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every round's time.")
def main(
    workloads: tuple[str, ...],
    chart: Path | None,
    as_json: bool,
    starts: bool,
    with_language: bool | None,
    **options: Any,
) -> None:
    """Time engines on real models. The exit status is 1 if one fails or gives wrong outputs."""
    settings = Settings(**options)
    peak = measure_peak(settings.threads)
    records = []
    with redirect_stdout(sys.stderr):  # Keeps progress and exporters' chatter out of the report.
        # First, since a process that has loaded a model takes a share of its pages' PSS.
        figures = _starts(workloads, settings) if starts else None
        for name in workloads or DEFAULT_WORKLOADS:
            click.echo(f"Measuring {name}")
            records += _benchmark(name, settings, peak)
        wanted = not workloads if with_language is None else with_language
        generation = _language(settings) if wanted else None
    setup = describe_setup(settings, peak)
    if as_json:
        as_data = {**setup, "results": records, "speedups": speedups(records)}
        parts = {"starts": figures, "language": generation}
        as_data |= {key: part and asdict(part) for key, part in parts.items()}
        click.echo(json.dumps(as_data, indent=2))
    else:
        click.echo(markdown(setup, records))
        if figures:
            click.echo(f"\n{starts_markdown(figures)}")
        if generation:
            click.echo(f"\n{language_markdown(generation)}")
    if chart:
        from benchmarks.chart import draw

        draw(records, chart)
    sys.exit(any(record["problem"] for record in records) or (wanted and not generation))


def _starts(workloads: tuple[str, ...], settings: Settings) -> Figures | None:
    """Measure the starts of the named workloads that are plain models, or of the usual models."""
    models = [name for name in workloads if name in MODELS] if workloads else DEFAULT_MODELS
    if not models:
        return None
    try:
        return measure_starts(models, settings.threads, min(settings.rounds, ROUNDS))
    except EngineError as error:
        raise click.ClickException(str(error)) from error


def _language(settings: Settings) -> language.Figures | None:
    """Measure language models, or say why that fails, so that the other figures are not lost."""
    rounds = min(settings.rounds, language.ROUNDS)
    try:
        return language.measure_language(language.Settings(settings.threads, rounds))
    except (BuildError, EngineError) as error:
        click.echo(f"`python -m benchmarks.language` fails: {error}")
        return None


def _benchmark(name: str, settings: Settings, peak: float) -> list[Record]:
    workload = WORKLOADS[name]
    try:
        results = measure(workload, settings)
    except EngineError as error:
        raise click.ClickException(
            f"{workload.reference}, the reference, fails: {error}"
        ) from error
    try:
        first = {key: x for key, x in workload.first().items() if not key.endswith(SEED)}
        flops = count_flops(workload.model(), workload.series() or [first])
    except Error as error:
        click.echo(f"Its operations cannot be counted: {error}")
        flops = None
    flops = None if workload.tokens else flops  # Only the first call was counted.
    return describe_workload(
        name, workload.reference, results, flops and flops * workload.passes, peak
    )


if __name__ == "__main__":
    main()
