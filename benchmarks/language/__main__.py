"""`python -m benchmarks.language`."""

import json
from dataclasses import asdict
from typing import Any

import click

from benchmarks.language.engines import ENGINES
from benchmarks.language.measure import PARTS, ROUNDS, Settings, measure_language
from benchmarks.language.report import markdown
from benchmarks.language.subjects import SUBJECTS
from benchmarks.process import EngineError
from models.sources import BuildError


@click.command(
    context_settings={"show_default": True},
    epilog=f"Models: {', '.join(SUBJECTS)}. The default is all of them, in all parts and engines.",
)
@click.argument("models", type=click.Choice(list(SUBJECTS)), nargs=-1, metavar="[MODEL]...")
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, help="Repeatable.")
@click.option(
    "--engine", "engines", type=click.Choice(list(ENGINES)), multiple=True, help="Repeatable."
)
@click.option("--threads", type=click.IntRange(1), default=2, help="For every engine.")
@click.option("--rounds", type=click.IntRange(1), default=ROUNDS, help="Turns of each engine.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every sample.")
def main(threads: int, rounds: int, as_json: bool, **selection: Any) -> None:
    """Time interp, onnxruntime-genai and llama.cpp on language models in 4 bits.

    The first run exports the models and builds llama.cpp, which needs micromamba, cmake and a
    C++ compiler.
    """
    named = {key: tuple(dict.fromkeys(names)) for key, names in selection.items() if names}
    try:
        figures = measure_language(Settings(threads, rounds, **named))
    except (BuildError, EngineError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(json.dumps(asdict(figures), indent=2) if as_json else markdown(figures))


if __name__ == "__main__":
    main()
