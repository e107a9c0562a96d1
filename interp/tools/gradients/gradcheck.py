"""The gradient check: a model's gradients against finite differences.

The outputs are weighted at random into one number. In a float64 copy of the model, its slope along
a random direction must be what the backward pass predicts. The model's own gradients, from its own
kernels and dtypes, must then be close to the copy's. No gradient is right on a kink or a tie, so
there, and only there, a point nearby is checked.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from interp.autodiff.reverse import may_be_float
from interp.ir.dtypes import FLOAT64, Array, is_narrow_float
from interp.ir.types import Data
from interp.model.model import Model
from interp.support.errors import InputError
from interp.tools.gradients.float64_model import Float64Model, is_wide_float

_DRIFT, _NARROW_DRIFT = 1e-2, 1e-1
"""Limits on `drift`. They are wide, since rounding moves some activations across their kinks."""
_STEPS = (1e-6, 1e-4, 1e-8, 1e-2, 1e-3, 1e-10)
"""Relative step sizes. Rounding spoils small ones; curvature and nearby kinks spoil large ones."""
_NUDGE = 1e-3
_NEGLIGIBLE = 1e-3
"""The share of the outputs' size below which slopes are compared absolutely."""


@dataclass(frozen=True)
class GradientCheck:
    name: str
    predicted: float
    measured: float
    error: float
    """The difference of the two slopes, relative to the gradient's size."""
    drift: float | None
    """The relative distance of the model's gradient from the float64 one, unless it is random."""
    nudged: bool
    """Whether a point nearby was checked, as the given one is on a kink or a tie."""
    passed: bool

    def __str__(self) -> str:
        drift = "" if self.drift is None else f", {self.drift:.1e} from the float64 gradient"
        return (
            f'"{self.name}" {"passes" if self.passed else "fails"}: the slope is '
            f"{self.predicted:.6g} by the gradient and {self.measured:.6g} by finite differences "
            f"(error {self.error:.1e}{drift}){', next to a kink' * self.nudged}"
        )


@dataclass(frozen=True)
class GradientReport:
    findings: list[GradientCheck]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


def check_gradients(
    model: Model,
    feeds: Mapping[str, object],
    of: Iterable[str] | None = None,
    wrt: Iterable[str] | None = None,
    *,
    seed: int = 0,
) -> GradientReport:
    """Check each of `wrt`. By default, `of` and `wrt` are the outputs and inputs of floats."""
    inputs = [info.name for info in model.inputs if info.name in feeds and may_be_float(info.type)]
    given = model.run(feeds, inputs if wrt is None else wrt)
    targets = _with_floats(given, "input", all_=wrt is not None)
    results = _with_floats(model.run(feeds, of), "output", all_=of is not None)
    wide = Float64Model(model, feeds, list(results), list(targets))
    point = _Point(wide, targets, {k: np.zeros_like(_flat(x)) for k, x in targets.items()}, seed)
    own = model.backward(feeds, dict(zip(results, point.output_grads, strict=True)), targets)
    arrays = _tensors_in([*results.values(), *targets.values()])
    allowed = _NARROW_DRIFT if any(is_narrow_float(x.dtype) for x in arrays) else _DRIFT
    findings = []
    for name in targets:
        slopes = point.slopes(name)
        if nudged := slopes.error > point.tolerance and not point.is_smooth(name):
            slopes = point.nearby(name).slopes(name)
        drift = None if wide.reseeded else point.drift(name, own[name])
        passed = slopes.error <= point.tolerance and (drift is None or drift <= allowed)
        findings.append(GradientCheck(name, *slopes, drift, nudged, passed))
    return GradientReport(findings)


def float_values(values: Mapping[str, Data]) -> dict[str, Data]:
    return {k: x for k, x in values.items() if any(is_wide_float(t.dtype) for t in _tensors_in(x))}


def _with_floats(values: Mapping[str, Data], role: str, *, all_: bool) -> dict[str, Data]:
    floats = float_values(values)
    if all_ and (others := [name for name in values if name not in floats]):
        raise InputError(f'"{others[0]}" has no gradient to check, since it holds no floats')
    if not floats:
        raise InputError(f"there is no gradient to check, since no {role} holds floats")
    return floats


class _Slopes(NamedTuple):
    predicted: float
    measured: float
    error: float


class _Point:
    """The float64 model at one point: its `targets`, each moved by its flat array in `offsets`."""

    def __init__(
        self, wide: Float64Model, targets: dict[str, Data], offsets: dict[str, Array], seed: int
    ) -> None:
        self._wide, self._targets, self._offsets, self._seed = wide, targets, offsets, seed
        self._rng = np.random.default_rng(seed)
        self.tolerance = 1e-5 if wide.is_all_float64 else 2e-3
        results = wide.run(self._shaped(offsets))
        self.outputs = _flat(results)
        self._weights = self._rng.standard_normal(self.outputs.size) * np.isfinite(self.outputs)
        typical = _median_magnitude(self.outputs)
        self._floor = _NEGLIGIBLE * typical * math.sqrt(self.outputs.size or 1)
        self.output_grads = _unflatten(self._weights, results)
        grads = wide.backward(self._shaped(offsets), self.output_grads)
        self._grads = {name: _flat(grad) for name, grad in grads.items()}

    def slopes(self, name: str) -> _Slopes:
        """Return the slopes along a random direction, at the step where they agree best."""
        grad, direction = self._grads[name], self._direction(name)
        if not (finite := np.isfinite(grad)).all() and self._is_at_domain_edge(name):
            grad, direction = np.where(finite, grad, 0), direction * finite
        predicted, size = float(grad @ direction), max(float(norm(grad * direction)), self._floor)
        tried = []
        for step in _STEPS:
            ahead, behind = (self._change(name, sign * step * direction) for sign in (1, -1))
            measured = (ahead - behind) / (2 * step)
            error = abs(predicted - measured) / max(size, abs(measured))
            tried.append(_Slopes(predicted, measured, math.inf if math.isnan(error) else error))
            if error <= self.tolerance:
                break
        return min(tried, key=lambda slopes: slopes.error)

    def is_smooth(self, name: str) -> bool:
        """Return whether there is no kink: slopes along directions that sum to 0 then sum to 0."""
        first, second = self._direction(name), self._direction(name)
        for step in _STEPS[:3]:
            changes = [self._change(name, step * way) for way in (first, second, -first - second)]
            if abs(sum(changes)) <= self.tolerance * max(*map(abs, changes), step * self._floor):
                return True
        return False

    def nearby(self, name: str) -> "_Point":
        """Return a point at which the ties of one target are broken, and its zeros are positive."""
        scales = self._scales(name)
        nudge = _NUDGE * scales * self._rng.uniform(1, 2, scales.size)
        return _Point(self._wide, self._targets, {**self._offsets, name: nudge}, self._seed + 1)

    def drift(self, name: str, grad: Data) -> float:
        finite = np.isfinite(self._grads[name])
        exact, scales = self._grads[name][finite], self._scales(name)[finite]
        size = max(float(norm(exact * scales)), self._floor)
        return float(norm((_flat(grad)[finite] - exact) * scales)) / size

    def _is_at_domain_edge(self, name: str) -> bool:
        """Return whether a small move makes an output non-finite, which excuses such a gradient."""
        move = _STEPS[0] * self._direction(name)
        return not all(np.isfinite(self._outputs_after(name, way)).all() for way in (move, -move))

    def _scales(self, name: str) -> Array:
        """Return how far each element moves: in proportion to itself, unless it is tiny."""
        x = _flat(self._targets[name])
        return np.maximum(np.where(np.isfinite(x), abs(x), 0), 0.1 * min(_median_magnitude(x), 1))

    def _direction(self, name: str) -> Array:
        scales = self._scales(name)
        return scales * self._rng.standard_normal(scales.size)

    def _change(self, name: str, move: Array) -> float:
        counted = self._weights != 0
        change = self._outputs_after(name, move)[counted] - self.outputs[counted]
        return float(self._weights[counted] @ change) if np.isfinite(change).all() else math.nan

    def _outputs_after(self, name: str, move: Array) -> Array:
        """Return the outputs, or NaN if the move changes their shapes or leaves a domain."""
        try:
            offsets = {**self._offsets, name: self._offsets[name] + move}
            outputs = _flat(self._wide.run(self._shaped(offsets)))
        except InputError:
            outputs = np.empty(0)
        return outputs if outputs.size == self.outputs.size else self.outputs * math.nan

    def _shaped(self, offsets: Mapping[str, Array]) -> dict[str, Data]:
        return {name: _unflatten(x, self._targets[name]) for name, x in offsets.items()}


def _tensors_in(data: Data) -> list[Array]:
    if isinstance(data, list):
        return [tensor for item in data for tensor in _tensors_in(item)]
    return [data] if isinstance(data, np.ndarray) else []


def _flat(data: Data) -> Array:
    return np.concatenate([np.empty(0), *(x.astype(FLOAT64).ravel() for x in _tensors_in(data))])


def _unflatten(vector: Array, like: Data) -> Data:
    if not isinstance(like, list):
        return vector.reshape(like.shape)
    ends = np.cumsum([sum(x.size for x in _tensors_in(item)) for item in like], dtype=int)
    return [_unflatten(*pair) for pair in zip(np.split(vector, ends), like, strict=False)]


def _median_magnitude(x: Array) -> float:
    sizes = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.median(sizes)) if sizes.size else 1.0
