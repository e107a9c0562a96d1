"""A round of graphs in worker processes, and its report."""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from fuzz.differential.cases import Case, Node
from fuzz.differential.generation import random_case
from fuzz.differential.shrinking import shrunk
from fuzz.differential.trial import Verdict, judge, judge_seed
from fuzz.workers import Death, Worker, answers

_HANG_SECONDS = 300.0
"""Of processor time, in which a worker may have to compile its kernels."""
_SHRINKING_SECONDS = 30.0


def require_device(device: str) -> None:
    """Refuse a device that cannot be opened. A worker tries, since CUDA does not survive a fork."""
    case = Case("", (Node("Neg", ("x",), ("y",)),), {"x": np.ones(1, np.float32)}, {}, ("y",))
    with Worker(partial(judge, device=device), _HANG_SECONDS) as worker:
        worker.ask(case)
        if (verdict := _verdict(worker.answer())).fault:
            raise click.ClickException(f"{verdict.fault}: {verdict.detail}")


def faults_in(seeds: range, workers: int, device: str) -> dict[int, str]:
    """Judge the graph of each seed, print what fails and a summary, and return the faults."""
    started, faults, passed = time.monotonic(), dict[int, str](), list[Verdict]()
    stream = answers(partial(judge_seed, device=device), seeds, workers, _HANG_SECONDS)
    with click.progressbar(stream, len(seeds), file=sys.stderr, update_min_steps=100) as bar:
        for seed, answer in bar:
            if not (verdict := _verdict(answer)).fault:
                passed.append(verdict)
                continue
            faults[seed] = verdict.fault
            click.echo(f"seed {seed}, {random_case(seed).title}: {verdict.fault}: {verdict.detail}")
    seconds = time.monotonic() - started
    click.echo(f"{len(passed):,} of {len(seeds):,} graphs passed in {seconds:.0f} s")
    if passed:
        exact, unchecked = fmean(v.exact for v in passed), fmean(v.unchecked for v in passed)
        shares = f"{exact:.0%} exactly and {1 - exact - unchecked:.0%} within bounds"
        click.echo(f"their results were checked {shares}; {unchecked:.0%} could not be")
    return faults


def _verdict(answer: Verdict | Death) -> Verdict:
    return Verdict(answer.kind, " < ".join(answer.places)) if isinstance(answer, Death) else answer


def report_shrunk(seed: int, fault: str, device: str, folder: Path) -> None:
    """Shrink the graph of a seed that has this fault, print it and save it."""
    with Worker(partial(judge, device=device), _HANG_SECONDS) as worker:

        def verdict_on(case: Case) -> Verdict:
            worker.ask(case)
            return _verdict(worker.answer())

        case = shrunk(random_case(seed), lambda c: verdict_on(c).fault == fault, _SHRINKING_SECONDS)
        verdict = verdict_on(case)
    case.save(folder)
    click.echo(f"\nseed {seed}, shrunk and saved in {folder}:\n{case}")
    click.echo(f"{verdict.fault or 'it did not fail again'}: {verdict.detail}\n")
