"""`python -m benchmarks.starts`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from benchmarks.process import EngineError
from benchmarks.starts.measure import DEFAULT_MODELS, MODELS, ROUNDS, SERVED, measure_starts
from benchmarks.starts.report import markdown


@click.command(
    context_settings={"show_default": True},
    epilog=f"Models: {', '.join(MODELS)}. The default is {', '.join(DEFAULT_MODELS)}.",
)
@click.argument("models", type=click.Choice(list(MODELS)), nargs=-1, metavar="[MODEL]...")
@click.option("--threads", type=click.IntRange(1), default=2, help="For both engines.")
@click.option("--rounds", type=click.IntRange(1), default=ROUNDS, help="Turns of each process.")
@click.option(
    "--install",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Measure the interp in this venv, or in this folder of `pip install --no-deps --target`."
    " By default, the working tree is built and installed.",
)
@click.option(
    "--sharing/--no-sharing",
    default=True,
    help=f"If {SERVED} is among the models, measure several processes that serve it.",
)
def main(
    models: tuple[str, ...], threads: int, rounds: int, install: Path | None, sharing: bool
) -> None:
    """Time whole processes of interp and of ONNX Runtime, and measure their memory."""
    try:
        with redirect_stdout(sys.stderr):  # Keeps exporters' chatter out of the report.
            figures = measure_starts(models or DEFAULT_MODELS, threads, rounds, install, sharing)
    except EngineError as error:
        raise click.ClickException(str(error)) from error
    click.echo(markdown(figures))


if __name__ == "__main__":
    main()
