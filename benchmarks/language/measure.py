"""All the figures of language models."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import click

from benchmarks.language.bandwidth import bytes_per_step, measure_bandwidth
from benchmarks.language.engines import ENGINES, Engine
from benchmarks.language.growth import memory_over_conversations, time_capacities
from benchmarks.language.rows import ROWS, Figure, measure_row
from benchmarks.language.subjects import SUBJECTS, Subject
from benchmarks.process import EngineError
from models.language import ANSWER, QUESTION

PARTS = *ROWS, "capacity", "conversations"
ROUNDS = 3
_WITH_BINDING = {"interp": "interp", "onnxruntime-genai": "onnxruntime"}


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int = ROUNDS
    models: Sequence[str] = tuple(SUBJECTS)
    parts: Sequence[str] = PARTS
    engines: Sequence[str] = tuple(ENGINES)


@dataclass
class Comparison:
    """The engines on one model."""

    rows: dict[str, dict[str, Figure]] = field(default_factory=dict)
    step_bytes: dict[str, float] = field(default_factory=dict)
    """For rows of decoding, the bytes that a step must read."""


@dataclass
class Figures:
    settings: Settings
    bandwidth: float
    """The most that was seen during the run, since other programs take a share of it."""
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    capacities: dict[str, dict[int, float]] = field(default_factory=dict)
    conversations: dict[int, int] = field(default_factory=dict)
    """These two are of the first model."""


def measure_language(settings: Settings) -> Figures:
    figures = Figures(settings, measure_bandwidth(settings.threads))
    if any(part in ROWS for part in settings.parts):
        for name in settings.models:
            figures.comparisons[name] = _compare(SUBJECTS[name], settings)
            figures.bandwidth = max(figures.bandwidth, measure_bandwidth(settings.threads))
    first = SUBJECTS[settings.models[0]]
    runtimes = [_WITH_BINDING[name] for name in settings.engines if name in _WITH_BINDING]
    if "capacity" in settings.parts:
        _announce(first, "steps through IOBinding")
        figures.capacities = time_capacities(
            first.folder(), runtimes, settings.threads, settings.rounds
        )
    if "conversations" in settings.parts and "interp" in settings.engines:
        _announce(first, "memory over conversations")
        figures.conversations = memory_over_conversations(first.folder(), settings.threads)
    return figures


def _compare(subject: Subject, settings: Settings) -> Comparison:
    _announce(subject, "preparing and checking its files")
    comparison, folder = Comparison(), subject.folder()
    with ExitStack() as running:
        engines = {
            name: ENGINES[name](subject, settings.threads, running) for name in settings.engines
        }
        for name, (variant, *_) in engines.items():
            _check(name, variant)
        for key, row in ROWS.items():
            if key not in settings.parts:
                continue
            _announce(subject, row.title)
            comparison.rows[key] = measure_row(row, row.turn(folder), engines, settings.rounds)
            if row.cached_tokens:
                comparison.step_bytes[key] = bytes_per_step(folder, row.cached_tokens)
    return comparison


def _check(name: str, engine: Engine) -> None:
    """An engine that talks nonsense gets no figures."""
    if ANSWER not in (reply := engine.reply(QUESTION, 30).printed):
        raise EngineError(f"{name} replies to {QUESTION!r} with {reply.strip()!r}")


def _announce(subject: Subject, part: str) -> None:
    click.echo(f"{subject.name}: {part}", err=True)
