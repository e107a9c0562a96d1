"""`python -m fuzz`: check the optimiser, mutate models, replay one mutant, or fuzz a reader."""

import os
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import click

for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "INTERP_VERIFY"):
    os.environ.setdefault(_variable, "1")

_SEEDS_SHOWN = 6


@click.group()
def main() -> None:
    """Look for wrong results, crashes, hangs and exceptions other than interp.Error."""


@main.command()
@click.option("--count", default=20_000, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0, type=click.IntRange(0), help="That of the first graph.")
@click.option("--workers", default=os.cpu_count(), show_default=True, type=click.IntRange(1))
@click.option("--device", default="cpu", show_default=True)
@click.option("--shrink", default=3, show_default=True, help="How many of the failures to shrink.")
@click.option("--folder", type=Path, default="build/fuzz", help="Holds the shrunk cases.")
def compare(count: int, seed: int, workers: int, device: str, shrink: int, folder: Path) -> None:
    """Hold the optimised runs of random graphs to the graphs as written."""
    from fuzz.differential.rounds import faults_in, report_shrunk, require_device

    os.environ["INTERP_GUARD"] = "1"
    require_device(device)
    faults = faults_in(range(seed, seed + count), workers, device)
    for each in sorted(faults)[:shrink]:
        report_shrunk(each, faults[each], device, folder / f"graph-{each}")
    sys.exit(bool(faults))


@main.command()
@click.option("--count", default=100_000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="That of the first mutant.")
@click.option("--workers", default=os.cpu_count(), show_default=True)
@click.option("--seconds", default=60.0, show_default=True, help="Longer counts as a hang.")
def mutate(count: int, seed: int, workers: int, seconds: float) -> None:
    """Mutate small valid models, and run them."""
    from fuzz.chance import Chance
    from fuzz.trial import Outcome, original, outcomes

    started, ends = time.monotonic(), Counter[str]()
    faults: defaultdict[str, list[Outcome]] = defaultdict(list)
    stream = outcomes(range(seed, seed + count), workers, seconds)
    with click.progressbar(stream, count, file=sys.stderr, update_min_steps=100) as bar:
        for outcome in bar:
            ends[outcome.end] += 1
            if outcome.fault:
                faults[outcome.fault].append(outcome)
    for fault, found in sorted(faults.items()):
        first = [outcome.seed for outcome in found[:_SEEDS_SHOWN]]
        seeds = ", ".join(f"{each} ({original(Chance(each)).name})" for each in first)
        click.echo(f"{len(found)}× {fault}\n    {found[0].detail}\n    seeds: {seeds}")
    shares = ", ".join(f"{number:,} {end}" for end, number in ends.most_common())
    click.echo(f"{count:,} mutants in {time.monotonic() - started:.0f} s: {shares}")
    sys.exit(bool(faults) or 3 * ends["ran"] < count)


@main.command()
@click.argument("seed", type=int)
@click.option("--save", type=click.Path(path_type=Path), help="Write the mutant to this file.")
def replay(seed: int, save: Path | None) -> None:
    """Show one mutant, and try it in this process."""
    import faulthandler

    import onnx.printer

    from fuzz.trial import apply_caps, attempt, mutant

    sample = mutant(seed)
    if save:
        save.write_bytes(sample.model)
    click.echo(sample.name)
    if not sample.folder:
        click.echo(onnx.printer.to_text(onnx.load_from_string(sample.model)))
    for name, data in sample.feeds.items():
        click.echo(f"{name} = {data!r}")
    apply_caps()
    faulthandler.enable()
    click.echo(attempt(seed).end)


@main.command()
@click.argument("name", type=click.Choice(["onnx", "pdmodel", "pir", "pdiparams", "inputs"]))
@click.option("--runs", default=200_000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--folder", type=Path, default="build/fuzz", help="Holds corpora and findings.")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False))
def read(name: str, runs: int, seed: int, folder: Path, files: tuple[str, ...]) -> None:
    """Fuzz a reader with atheris, or give it the FILES that an earlier round found."""
    import atheris

    with atheris.instrument_imports(include=["interp"]):
        from fuzz.readers import READERS
        from fuzz.trial import apply_caps

        (corpus := folder / name).mkdir(parents=True, exist_ok=True)
        for number, example in enumerate(READERS[name].examples()):
            (corpus / f"example-{number}").write_bytes(example)
            READERS[name].attempt(example)  # What it imports on need is instrumented too.
    apply_caps()
    flags = [f"-runs={runs}", f"-seed={seed}", f"-artifact_prefix={folder}/"]
    arguments = [*flags, "-timeout=60", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *arguments, *(files or [str(corpus)])], READERS[name].attempt)
    atheris.Fuzz()


main()
