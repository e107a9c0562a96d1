"""`python -m benchmarks.gpu`."""

import json
import sys
from itertools import product, starmap
from statistics import geometric_mean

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
    """Return the timings in Markdown, followed by their mean and by what went wrong."""
    found = {(each.row, each.engine): each for each in timings}
    header = [*Row._fields, *engines, "best peer ÷ interp", "interp's share of peak"]
    lines, speedups = [header, ["---"] * len(header)], []
    for row in rows:
        times = {engine: found[row, engine].milliseconds for engine in engines}
        cells = [f"{time:.3f}" if time else "–" for time in times.values()]
        ours, share = times.pop("interp"), found[row, "interp"].share_of_peak
        if ours and (best := min(filter(None, times.values()), default=None)):
            speedups.append(best / ours)
            cells += [f"{best / ours:.2f}×", f"{share:.0%}"]
        lines.append([*map(str, row), *cells, "–", "–"][: len(header)])
    notes = [f"\nThe geometric mean is {geometric_mean(speedups):.2f}×."] if speedups else []
    notes += [f"\n{t.engine} on {tuple(t.row)}: {t.problem}" for t in timings if t.problem]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), *notes])


if __name__ == "__main__":
    main()
