"""Choosing the next token from logits.

The steps are those of transformers, in its order: the repetition penalty, the temperature, top-k,
top-p. A model's run evicts Python from the caches, so each NumPy call costs, and only a few of
them touch the whole vocabulary.
"""

import math
import random
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from interp.ir.dtypes import Array
from interp.support.errors import InputError, ModelError

_BLOCK = 1024
"""The length of the pieces that a large vocabulary is cut into."""
_FLOAT32 = np.finfo(np.float32)


class Sampling(NamedTuple):
    """How to choose tokens. The defaults sample from the model's own distribution."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0

    def overridden(self, temperature: Any, top_k: Any, top_p: Any, repetition_penalty: Any) -> Self:
        """Return these settings with each argument that is not None, once it is checked."""
        changes: dict[str, Any] = {}
        if temperature is not None:
            changes["temperature"] = _number("temperature", temperature)
        if top_k is not None:
            changes["top_k"] = checked_count("top_k", top_k)
        if top_p is not None:
            changes["top_p"] = _number("top_p", top_p, most=1)
        if repetition_penalty is not None:
            changes["repetition_penalty"] = _number("repetition_penalty", repetition_penalty)
            if not repetition_penalty:
                raise InputError("repetition_penalty must be above 0, and 1 turns it off")
        return self._replace(**changes)


def checked_count(name: str, given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < 0:
        raise InputError(f"{name} must be a whole number of 0 or more, but is {given!r:.60}")
    return int(given)


def _number(name: str, given: Any, most: float = float(_FLOAT32.max)) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not (given >= 0 and given <= most):  # type: ignore[operator]
        bounds = "from 0 to 1" if most == 1 else "of 0 or more"
        raise InputError(f"{name} must be a finite number {bounds}, but is {given!r:.60}")
    return float(given)


class Sampler:
    """Chooses the tokens that follow one prompt."""

    def __init__(self, sampling: Sampling, prompt: Iterable[int], seed: int | None) -> None:
        self._temperature, self._top_k, self._top_p, self._penalty = sampling
        self._is_greedy = self._temperature < _FLOAT32.tiny
        self._random = random.Random(seed).random
        self._seen = set(prompt) if self._penalty != 1 else set()
        self._penalised = np.fromiter(self._seen, np.intp)

    def choose(self, logits: Array) -> int:
        """Return the next token, given a vector of float32 that may be overwritten."""
        if penalises := self._penalty != 1:
            self._penalise(logits)
        token = _likeliest(logits) if self._is_greedy else self._sample(logits)
        if penalises and token not in self._seen:
            self._seen.add(token)
            self._penalised = np.append(self._penalised, token)
        return token

    @np.errstate(all="ignore")
    def _penalise(self, logits: Array) -> None:
        seen = logits[self._penalised]
        logits[self._penalised] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)

    @np.errstate(all="ignore")
    def _sample(self, logits: Array) -> int:
        tokens = _top_k(logits, self._top_k) if 0 < self._top_k < len(logits) else None
        weights = logits if tokens is None else logits[tokens]
        if not math.isfinite(greatest := weights.max()):
            return _likeliest(logits)
        weights -= greatest
        if self._temperature != 1:
            weights /= self._temperature
        np.exp(weights, out=weights)
        if self._top_p < 1:
            index = _draw_from_nucleus(weights, self._top_p, self._random())
        else:
            index = _draw(weights, self._random())
        return index if tokens is None else tokens.item(index)


def _likeliest(logits: Array) -> int:
    token = int(logits.argmax())  # NaN counts as the greatest.
    if math.isnan(logits.item(token)):
        raise ModelError("the model's logits hold NaN, so there is no next token")
    return token


def _top_k(logits: Array, k: int) -> Array:
    """Return the tokens of the `k` greatest logits, of any that tie with those, and of any NaN."""
    if len(logits) < 4 * _BLOCK or k > _BLOCK // 2:
        return _not_below(logits, np.partition(logits, -k)[-k])
    # The k-th greatest of the maxima of disjoint groups is a lower bound that few logits reach.
    maxima = logits[: len(logits) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(0)
    maxima.partition(-k)
    tokens = _not_below(logits, maxima[-k])
    few = logits[tokens]
    return tokens[_not_below(few, np.partition(few, -k)[-k])]


def _not_below(logits: Array, bound: float) -> Array:
    return (~(logits < bound)).nonzero()[0]


def _draw(weights: Array, point: float) -> int:
    """Return the index at which the running sum of `weights` passes that fraction of their sum."""
    start = 0
    if len(weights) > 4 * _BLOCK:  # A running sum is serial, so find the block first.
        sums = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
        block, point = _invert(sums.cumsum(dtype=np.float64), point)
        weights = weights[(start := block * _BLOCK) : start + _BLOCK]
    return start + _invert(weights.cumsum(dtype=np.float64), point)[0]


def _draw_from_nucleus(weights: Array, top_p: float, point: float) -> int:
    """Draw among the fewest of the greatest weights whose sum is at least `top_p` of the whole."""
    total = float(weights.sum())
    # Weights below this bound cannot fill the tail even together, so they need no sorting.
    candidates = (weights >= (1 - top_p) * total / (2 * len(weights))).nonzero()[0]
    candidates = candidates[weights[candidates].argsort()[::-1]]
    running = weights[candidates].cumsum(dtype=np.float64)
    nucleus = running[: running.searchsorted(top_p * total) + 1]
    return candidates.item(_invert(nucleus, point)[0])


def _invert(running: Array, point: float) -> tuple[int, float]:
    """Return the interval of a running sum that holds a fraction of it, and the fraction within."""
    total = running.item(-1)
    target = min(point * total, math.nextafter(total, 0))
    index = int(running.searchsorted(target, "right"))
    before = running.item(index - 1) if index else 0.0
    return index, (target - before) / (running.item(index) - before)
