"""One mutant, from its seed to what became of it."""

import math
import os
import resource
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import interp
from fuzz.chance import Chance
from fuzz.onnx_edits import MAX_ELEMENTS, OnnxMutant
from fuzz.paddle_edits import PaddleMutant
from fuzz.samples import Sample, families
from fuzz.workers import Death, answers

_SHARES = {"node": 11, "kernel": 3, "graph": 2, "paddle": 4}
_RUN_SECONDS = 2.0
_ADDRESS_SPACE = 4 << 30
_LIMITS = {"INTERP_MAX_MEMORY": 1 << 25, "INTERP_MAX_FOLDING": 1 << 25}
"""Far below the cap, so that mutants meet interp's own limits first, and stay quick."""
_ROOT = Path(__file__).parents[1]


class Outcome(NamedTuple):
    seed: int
    end: Literal["refused on loading", "refused on running", "ran", "fault"]
    fault: str = ""
    """What went wrong and where, in words that all mutants with that fault share."""
    detail: str = ""


def apply_caps() -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update({name: str(value) for name, value in _LIMITS.items()})


def outcomes(seeds: range, workers: int, seconds: float) -> Iterator[Outcome]:
    """Try mutants in processes of their own, under caps on memory and processor time."""

    def capped(seed: int) -> Outcome:
        apply_caps()
        return judged(seed)

    families()  # Made before the fork, they are shared.
    for seed, answer in answers(capped, seeds, workers, seconds):
        if isinstance(answer, Death):
            first, *others = answer.places
            yield Outcome(seed, "fault", f"{answer.kind} at {first}", " < ".join(others))
        else:
            yield answer


def original(chance: Chance) -> Sample:
    (family,) = chance.choices([*_SHARES], [*_SHARES.values()])
    return chance.choice(families()[family])()


def mutant(seed: int) -> Sample:
    sample = original(chance := Chance(seed))
    editor = (PaddleMutant if sample.folder else OnnxMutant)(sample.model, sample.feeds, chance)
    return sample._replace(model=editor.mutated(), feeds=editor.feeds)


def attempt(seed: int) -> Outcome:
    """Anything but an `interp.Error` is left to the caller."""
    sample, chance = mutant(seed), Chance(-seed)
    try:
        model = interp.load(sample.model, folder=sample.folder, threads=1 + chance.one_in(10))
    except interp.Error:
        return Outcome(seed, "refused on loading")
    results = _unless_refused(lambda: model.run(sample.feeds, timeout=_RUN_SECONDS))
    job = chance.choice([*_OTHER_JOBS, *[_run_on_other_sizes] * 6, *[None] * 10])
    if job:
        _unless_refused(lambda: job(sample, model, results or {}))
    return Outcome(seed, "refused on running" if results is None else "ran")


def judged(seed: int) -> Outcome:
    try:
        return attempt(seed)
    except Exception as error:  # Finding these is the point.
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if f.filename.startswith(str(_ROOT)) and "site-" not in f.filename]
        place = f"{Path(own[-1].filename).relative_to(_ROOT)}:{own[-1].lineno}"
        fault = f"{type(error).__name__} at {place}"
        return Outcome(seed, "fault", fault, f"{own[-1].line}: {str(error)[:200]}")


def _unless_refused(job: Callable[[], Any]) -> Any:
    try:
        return job()
    except interp.DeviceError:  # The debug mode reports a damaged canary so.
        raise
    except interp.Error:
        return None


def _run_on_other_sizes(sample: Sample, model: interp.Model, results: dict[str, Any]) -> None:
    """The plan that was made for the first sizes must serve these, or know that it cannot."""
    chance, feeds = Chance(sample.model), dict(sample.feeds)
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray) and x.size}
    declared = {info.name: info.shape for info in model.inputs if info.shape}
    resized = {size: chance.size() for x in arrays.values() for size in x.shape if chance.one_in(2)}
    for name, x in arrays.items():
        pairs = zip(declared.get(name) or map(int, x.shape), x.shape, strict=False)
        shape = [size if isinstance(dim, int) else resized.get(size, size) for dim, size in pairs]
        if math.prod(shape) <= MAX_ELEMENTS:
            feeds[name] = np.resize(x, shape)
    model.run(feeds, timeout=_RUN_SECONDS)


def _describe(sample: Sample, model: interp.Model, results: dict[str, Any]) -> None:
    repr(model.outputs)
    repr(model.infer_shapes(sample.feeds))


def _run_plainly(sample: Sample, model: interp.Model, results: dict[str, Any]) -> None:
    plain = interp.load(sample.model, folder=sample.folder, optimize=False)
    plain.run(sample.feeds, timeout=_RUN_SECONDS)


def _differentiate(sample: Sample, model: interp.Model, results: dict[str, Any]) -> None:
    floats = {k: y for k, y in results.items() if isinstance(y, np.ndarray) and y.dtype.kind == "f"}
    model.backward(sample.feeds, floats)


def _save(sample: Sample, model: interp.Model, results: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.onnx"))


_OTHER_JOBS = (_describe, _run_plainly, _differentiate, _save)
