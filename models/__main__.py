"""`python -m models`: the catalogue from the command line."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np

from models.catalogue import CATALOGUE


@click.command()
@click.argument("name", type=click.Choice(list(CATALOGUE)), required=False, metavar="[NAME]")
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
        for entry in CATALOGUE.values():
            click.echo(f"{entry.name:20}{entry.licence}")
        return
    with redirect_stdout(sys.stderr):  # Exporters chatter, and scripts read the path.
        path = CATALOGUE[name].path()
    if inputs:
        np.savez(inputs, allow_pickle=False, **CATALOGUE[name].inputs())
    click.echo(path)


if __name__ == "__main__":
    main()
