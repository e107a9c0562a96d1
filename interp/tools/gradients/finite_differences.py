"""Slopes of a model's float64 twin, measured and predicted.

Tensors and sequences of them are handled as flat vectors. The outputs are weighted at random into
one number, so one slope tests all of a gradient.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.ir.types import Data
from interp.support.errors import InputError
from interp.tools.gradients.float64_twin import Twin

_STEPS = (1e-6, 1e-4, 1e-8, 1e-2, 1e-3, 1e-10)
"""Relative to the elements. Rounding spoils small steps, and curves and nearby kinks large ones."""
_NUDGE = 1e-3
_NEGLIGIBLE = 1e-3
"""Slopes below this part of the outputs' size are compared absolutely, not relatively."""


class Slopes(NamedTuple):
    predicted: float
    measured: float
    error: float


class Site:
    """The twin at one point: its `targets`, each moved by its entry of `offsets`."""

    def __init__(
        self, twin: Twin, targets: Mapping[str, Data], offsets: Mapping[str, Array], seed: int
    ) -> None:
        self._twin, self._targets, self._offsets, self._seed = twin, targets, offsets, seed
        self._rng = np.random.default_rng(seed)
        self.tolerance = 1e-5 if twin.exact else 2e-3
        results = twin.run(self._shaped(offsets))
        self.outputs = flat(results)
        self._weights = self._rng.standard_normal(self.outputs.size) * np.isfinite(self.outputs)
        self._floor = _NEGLIGIBLE * _typical(self.outputs) * math.sqrt(self.outputs.size or 1)
        self.output_grads = _unflatten(self._weights, results)
        grads = twin.backward(self._shaped(offsets), self.output_grads)
        self._grads = {name: flat(grad) for name, grad in grads.items()}

    def slopes(self, name: str) -> Slopes:
        """Along a random direction of one target, at the step where they agree best."""
        grad, direction = self._grads[name], self._direction(name)
        if not (finite := np.isfinite(grad)).all() and self._borders_on_undefined(name):
            grad, direction = np.where(finite, grad, 0), direction * finite
        predicted, size = float(grad @ direction), max(_norm(grad * direction), self._floor)
        tried = []
        for step in _STEPS:
            ahead, behind = (self._rise(name, sign * step * direction) for sign in (1, -1))
            measured = (ahead - behind) / (2 * step)
            error = abs(predicted - measured) / max(size, abs(measured))
            tried.append(Slopes(predicted, measured, math.inf if math.isnan(error) else error))
            if error <= self.tolerance:
                break
        return min(tried, key=lambda slopes: slopes.error)

    def is_smooth(self, name: str) -> bool:
        """On a smooth surface, the slopes along three directions that sum to 0 sum to 0 too."""
        first, second = self._direction(name), self._direction(name)
        for step in _STEPS[:3]:
            rises = [self._rise(name, step * way) for way in (first, second, -first - second)]
            if abs(sum(rises)) <= self.tolerance * max(*map(abs, rises), step * self._floor):
                return True
        return False

    def nearby(self, name: str) -> "Site":
        """A point at which the ties of one target are broken, and its zeros are positive."""
        scales = self._scales(name)
        nudge = _NUDGE * scales * self._rng.uniform(1, 2, scales.size)
        return Site(self._twin, self._targets, {**self._offsets, name: nudge}, self._seed + 1)

    def distance(self, name: str, grad: Data) -> float:
        """How far `grad` is from the twin's gradient, relative to that."""
        finite = np.isfinite(self._grads[name])
        exact, scales = self._grads[name][finite], self._scales(name)[finite]
        size = max(_norm(exact * scales), self._floor)
        return _norm((flat(grad)[finite] - exact) * scales) / size

    def _borders_on_undefined(self, name: str) -> bool:
        """Only then may a gradient be infinite or NaN, and its elements be held still."""
        move = _STEPS[0] * self._direction(name)
        return not all(np.isfinite(self._moved(name, way)).all() for way in (move, -move))

    def _scales(self, name: str) -> Array:
        """How far each element moves: in proportion to itself, unless it is next to nothing."""
        x = flat(self._targets[name])
        return np.maximum(np.where(np.isfinite(x), abs(x), 0), 0.1 * min(_typical(x), 1))

    def _direction(self, name: str) -> Array:
        scales = self._scales(name)
        return scales * self._rng.standard_normal(scales.size)

    def _rise(self, name: str, move: Array) -> float:
        counted = self._weights != 0
        change = self._moved(name, move)[counted] - self.outputs[counted]
        return float(self._weights[counted] @ change) if np.isfinite(change).all() else math.nan

    def _moved(self, name: str, move: Array) -> Array:
        """The outputs, or NaN if the move changes their shapes or leaves an operator's domain."""
        try:
            offsets = {**self._offsets, name: self._offsets[name] + move}
            outputs = flat(self._twin.run(self._shaped(offsets)))
        except InputError:
            outputs = np.empty(0)
        return outputs if outputs.size == self.outputs.size else self.outputs * math.nan

    def _shaped(self, offsets: Mapping[str, Array]) -> dict[str, Data]:
        return {name: _unflatten(x, self._targets[name]) for name, x in offsets.items()}


def arrays_in(data: Data) -> Iterator[Array]:
    if isinstance(data, list):
        for item in data:
            yield from arrays_in(item)
    elif isinstance(data, np.ndarray):
        yield data


def flat(data: Data) -> Array:
    return np.concatenate([np.empty(0), *(x.astype(FLOAT64).ravel() for x in arrays_in(data))])


def _unflatten(vector: Array, like: Data) -> Data:
    if not isinstance(like, list):
        return vector.reshape(like.shape)
    ends = np.cumsum([sum(x.size for x in arrays_in(item)) for item in like], dtype=int)
    return [_unflatten(*pair) for pair in zip(np.split(vector, ends), like, strict=False)]


def _typical(x: Array) -> float:
    sizes = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.median(sizes)) if sizes.size else 1.0


def _norm(x: Array) -> float:
    return float(np.linalg.norm(x))
