"""Check a model's gradients against finite differences.

In the model's float64 twin, the slope along a random direction must be what the backward pass
predicts. The model's own gradients, from its own kernels and dtypes, must then be close to the
twin's. On a kink or a tie no gradient is right, so there, and only there, a point nearby decides.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from interp.autodiff.reverse import may_be_float
from interp.ir.dtypes import is_narrow_float
from interp.ir.types import Data
from interp.model.model import Model
from interp.support.errors import InputError
from interp.tools.gradients.finite_differences import Site, arrays_in, flat
from interp.tools.gradients.float64_twin import Twin, is_real

_DRIFT, _NARROW_DRIFT = 1e-2, 1e-1
"""These are wide, because rounding moves some activations of a deep model across their kinks."""


@dataclass(frozen=True)
class Finding:
    """The check of one value's gradient."""

    name: str
    predicted: float
    measured: float
    error: float
    """Between those two slopes, relative to the gradient's size."""
    drift: float | None
    """The relative distance of the model's own gradient from the twin's, unless it is random."""
    nudged: bool
    """The given point is on a kink or a tie, so the slopes are those of a point next to it."""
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
    findings: list[Finding]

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
    targets = _reals(
        model.run(feeds, inputs if wrt is None else wrt), "input", all_=wrt is not None
    )
    results = _reals(model.run(feeds, of), "output", all_=of is not None)
    twin = Twin(model, feeds, list(results), list(targets))
    site = Site(twin, targets, {name: np.zeros_like(flat(x)) for name, x in targets.items()}, seed)
    own = model.backward(feeds, dict(zip(results, site.output_grads, strict=True)), targets)
    arrays = arrays_in([*results.values(), *targets.values()])
    allowed = _NARROW_DRIFT if any(is_narrow_float(x.dtype) for x in arrays) else _DRIFT
    findings = []
    for name in targets:
        slopes = site.slopes(name)
        if nudged := slopes.error > site.tolerance and not site.is_smooth(name):
            slopes = site.nearby(name).slopes(name)
        drift = None if twin.reseeded else site.distance(name, own[name])
        passed = slopes.error <= site.tolerance and (drift is None or drift <= allowed)
        findings.append(Finding(name, *slopes, drift, nudged, passed))
    return GradientReport(findings)


def _reals(values: Mapping[str, Data], role: str, *, all_: bool) -> dict[str, Data]:
    reals = {
        k: data for k, data in values.items() if any(is_real(x.dtype) for x in arrays_in(data))
    }
    if all_ and (others := [name for name in values if name not in reals]):
        raise InputError(f'"{others[0]}" has no gradient to check, since it holds no floats')
    if not reals:
        raise InputError(f"there is no gradient to check, since no {role} holds floats")
    return reals
