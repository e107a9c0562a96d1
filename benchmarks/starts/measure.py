"""All the figures of starts, taken on one install."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.process import EngineError
from benchmarks.starts.install import install_working_tree, open_install
from benchmarks.starts.sharing import HAS_PSS, Sharing, measure_sharing
from benchmarks.starts.timing import Job, Starts, time_first_command, time_starts
from interp.support.folders import cache_folder
from models import digits
from models.catalogue import CATALOGUE
from models.inputs import Feeds

MODELS: dict[str, tuple[Callable[[], Path], Callable[[], Feeds]]] = {
    "digits": (lambda: digits.MODEL, lambda: {"image": np.load(digits.SAMPLE)}),
    **{name: (e.path, e.inputs) for name, e in CATALOGUE.items() if e.suffix == ".onnx"},
}
DEFAULT_MODELS = "resnet50", "minilm", "piper", "vit", "ocr-rec"
SERVED = "vit"
"""The model that several processes serve. Its weights dwarf all else that they hold."""
ROUNDS = 5


@dataclass(frozen=True)
class Figures:
    threads: int
    rounds: int
    starts: dict[str, Starts]
    first_command: float
    """The seconds that the README's first command takes."""
    sharing: dict[str, Sharing] | None
    """None if it was not asked for, and empty on a system that reports no PSS."""


def measure_starts(
    models: Sequence[str], threads: int, rounds: int, folder: Path | None = None, serve: bool = True
) -> Figures:
    """Measure the install in `folder`, or else a new one of the working tree."""
    # A temporary folder may lie in memory, where a cache is quicker to write than a user's.
    (beside_cache := cache_folder().absolute().parent).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="interp-starts-", dir=beside_cache) as name:
        scratch, cache = Path(name), Path(name, "cache")
        if not folder:
            click.echo("Installing the working tree", err=True)
        install = open_install(folder or install_working_tree(scratch), scratch)
        starts = {}
        for model in models:
            click.echo(f"Measuring the starts of {model}", err=True)
            try:
                starts[model] = time_starts(install, _job(model, scratch), cache, threads, rounds)
            except EngineError as error:
                raise EngineError(f"starting {model}: {error}") from error
        first_command = time_first_command(install, scratch, rounds)
        sharing = None
        if serve and SERVED in models:
            click.echo(f"Measuring processes that serve {SERVED}", err=True)
            jobs = _job(SERVED, scratch), _job("digits", scratch)
            sharing = measure_sharing(install, *jobs, cache, threads) if HAS_PSS else {}
    return Figures(threads, rounds, starts, first_command, sharing)


def _job(name: str, scratch: Path) -> Job:
    path, feeds = MODELS[name]
    np.savez(inputs := scratch / f"{name}.npz", allow_pickle=False, **feeds())
    return Job(path(), inputs)
