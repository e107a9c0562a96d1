"""The figures that engines are compared by, and how they take turns for one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

from benchmarks.language.engines import REPEATS, Engine
from models.language import QUESTION, prose

PROMPT, SHORT, LONG = 256, 32, 2000
DECODED = 64
"""The tokens that a rate of decoding is taken over."""

Turn = Callable[[Engine], list[float]]


@dataclass(frozen=True)
class Row:
    title: str
    turn: Callable[[Path], Turn]
    """Given the model's folder, returns what takes an engine's samples."""
    target: float
    """The ratio to the better peer that interp aims for."""
    best: Callable[[Iterable[float]], float] = max
    format: str = ",.0f"
    repeatable: bool = False
    """Whether one turn tells all."""
    cached_tokens: float | None = None
    """For a row that memory bandwidth limits, the cache's mean length."""


def _prompt(folder: Path) -> Turn:
    ids = prose(folder, PROMPT)
    return lambda engine: engine.prompt_rates(ids)


def _decoding_after(length: int) -> Row:
    def turn(folder: Path) -> Turn:
        ids = prose(folder, length)
        return lambda engine: engine.decoding_rates(ids, DECODED)

    title = f"decoding after {length:,}, tokens/s"
    return Row(title, turn, 1.3, cached_tokens=length + DECODED / 2)


def _first_token(folder: Path) -> Turn:
    return lambda engine: [engine.reply(QUESTION, 1).seconds for _ in range(REPEATS)]


def _peak_memory(folder: Path) -> Turn:
    text = Tokenizer.from_file(str(folder / "tokenizer.json")).decode(prose(folder, LONG))
    return lambda engine: [engine.reply(text, DECODED).peak_memory / 2**20]


ROWS = {
    "prompt": Row(f"prompt of {PROMPT}, tokens/s", _prompt, 1.3),
    "short": _decoding_after(SHORT),
    "long": _decoding_after(LONG),
    "first-token": Row("first token of a whole process, s", _first_token, 1, min, ".2f"),
    "memory": Row(f"peak MiB, replying to {LONG:,}", _peak_memory, 1.15, min, repeatable=True),
}


@dataclass
class Figure:
    """One engine's result in one row."""

    trials: dict[str, float]
    """For each variant, the median of its first turn."""
    variant: str
    """The best in the trials, which alone takes further turns."""
    samples: list[float] = field(default_factory=list)

    @property
    def value(self) -> float:
        return median(self.samples) if self.samples else self.trials[self.variant]


def measure_row(
    row: Row, turn: Turn, engines: Mapping[str, Sequence[Engine]], rounds: int
) -> dict[str, Figure]:
    """Give each variant a trial, which also warms it up, and then the best ones their turns."""
    figures, chosen = {}, {}
    for name, variants in engines.items():
        trials = [median(turn(variant)) for variant in variants]
        chosen[name] = variants[trials.index(row.best(trials))]
        labels = (variant.variant for variant in variants)
        figures[name] = Figure(dict(zip(labels, trials, strict=True)), chosen[name].variant)
    for index in range(0 if row.repeatable else rounds):
        # The order flips so that a drift in the machine's speed favours nobody.
        for name in list(chosen)[:: -1 if index % 2 else 1]:
            figures[name].samples += turn(chosen[name])
    return figures
