"""`python -m models`: the catalogue from the command line."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np

from models.catalogue import CATALOGUE, LANGUAGE_MODELS
from models.sources import BuildError

_MODELS = CATALOGUE | LANGUAGE_MODELS


@click.command()
@click.argument("name", type=click.Choice(list(_MODELS)), required=False, metavar="[NAME]")
@click.option(
    "--inputs",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write typical inputs to this .npz file.",
)
def main(name: str | None, inputs: Path | None) -> None:
    """Print the path of the model NAME, fetching or exporting it first. Without NAME, list them."""
    if name is None:
        if inputs:
            raise click.UsageError("--inputs needs the NAME of a model")
        for entry in _MODELS.values():
            click.echo(f"{entry.name:20}{entry.licence}")
        return
    if inputs and name in LANGUAGE_MODELS:
        raise click.UsageError(f"{name} has no typical inputs: give it to `interp generate`")
    try:
        with redirect_stdout(sys.stderr):  # Exporters chatter, and scripts read the path.
            path = _MODELS[name].path()
    except BuildError as error:
        raise click.ClickException(str(error)) from error
    if inputs:
        np.savez(inputs, allow_pickle=False, **CATALOGUE[name].inputs())
    click.echo(path)


if __name__ == "__main__":
    main()
