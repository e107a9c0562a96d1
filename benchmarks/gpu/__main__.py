"""`python -m benchmarks.gpu`."""

import json
import sys
from itertools import product, starmap

import click
import torch

from benchmarks.gpu.engines import ENGINES
from benchmarks.gpu.measure import Row, Timing, measure
from benchmarks.gpu.networks import NETWORKS


@click.command()
@click.argument("networks", type=click.Choice(list(NETWORKS)), nargs=-1)
@click.option("--compile/--no-compile", "compiles", default=True, help="Also time torch.compile.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def main(networks: tuple[str, ...], compiles: bool, as_json: bool) -> None:
    """Time interp and other engines on a GPU. The exit status is 1 if interp fails."""
    if not torch.cuda.is_available():
        raise click.ClickException("PyTorch finds no GPU")
    chosen = dict.fromkeys(networks or NETWORKS)
    rows = list(starmap(Row, product(chosen, (1, 64), ("float32", "float16"))))
    engines = [name for name in ENGINES if compiles or name != "torch.compile"]
    timings, card = list(measure(rows, engines)), torch.cuda.get_device_name()
    if as_json:
        records = [each._asdict() | {"row": each.row._asdict()} for each in timings]
        click.echo(json.dumps({"card": card, "timings": records}, indent=2))
    else:
        click.echo(f"Milliseconds on {card}, with PyTorch {torch.__version__}.\n")
        click.echo(table(rows, engines, timings))
    sys.exit(any(each.problem for each in timings if each.engine == "interp"))


def table(rows: list[Row], engines: list[str], timings: list[Timing]) -> str:
    """In Markdown, followed by what went wrong."""
    times = {(each.row, each.engine): each.milliseconds for each in timings}
    lines = [[*Row._fields, *engines, "eager / interp"], ["---"] * (len(engines) + 4)]
    for row in rows:
        eager, ours = times[row, "PyTorch eager"], times[row, "interp"]
        cells = (f"{time:.3f}" if (time := times[row, each]) else "–" for each in engines)
        lines.append([*map(str, row), *cells, f"{eager / ours:.2f}×" if eager and ours else "–"])
    problems = (f"\n{t.engine} on {tuple(t.row)}: {t.problem}" for t in timings if t.problem)
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), *problems])


if __name__ == "__main__":
    main()
