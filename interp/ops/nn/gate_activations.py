"""The functions that the gates of a recurrence may apply."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from interp.ops.control.tracing import Numbers
from interp.ops.elementwise import activations as ops
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Tanh
from interp.ops.tensor import Tensor, where
from interp.support.errors import UnsupportedError


class _Kind(NamedTuple):
    function: Callable[..., Any]
    defaults: tuple[float, ...] = ()
    """Those of alpha and then beta, as far as the function takes them."""


_KINDS = {
    "relu": _Kind(lambda x: np.maximum(x, 0)),
    "tanh": _Kind(np.tanh),
    "sigmoid": _Kind(lambda x: 1 / (1 + np.exp(-x))),
    "affine": _Kind(lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": _Kind(lambda x, alpha: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": _Kind(lambda x, alpha: np.where(x < alpha, 0, x), (1.0,)),
    "scaledtanh": _Kind(lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": _Kind(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": _Kind(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "softsign": _Kind(lambda x: x / (1 + abs(x))),
    "softplus": _Kind(lambda x: np.logaddexp(x, 0)),
}

_IN_GRAPHS: dict[str, Callable[..., Tensor]] = {
    "relu": ops.Relu(),
    "tanh": Tanh(),
    "sigmoid": ops.Sigmoid(),
    "affine": _KINDS["affine"].function,
    "leakyrelu": lambda x, alpha: ops.LeakyRelu(alpha=alpha)(x),
    "thresholdedrelu": lambda x, alpha: where(x < alpha, 0, x),
    "scaledtanh": lambda x, alpha, beta: alpha * Tanh()(beta * x),
    "hardsigmoid": lambda x, alpha, beta: ops.HardSigmoid(alpha=alpha, beta=beta)(x),
    "elu": lambda x, alpha: ops.Elu(alpha=alpha)(x),
    "softsign": ops.Softsign(),
    "softplus": ops.Softplus(),
}


class Activation(NamedTuple):
    name: str
    """In lower case. Exporters vary."""
    parameters: tuple[float, ...]

    def __call__(self, x: Numbers, clip: float | None = None) -> Numbers:
        if isinstance(x, Tensor):
            bounded = x if clip is None else Clip()(x, x.like(-clip), x.like(clip))
            return _IN_GRAPHS[self.name](bounded, *self.parameters)
        bounded = x if clip is None else np.clip(x, -clip, clip)
        y: Numbers = _KINDS[self.name].function(bounded, *self.parameters)
        return y


def read_activations(
    names: Iterable[str], alphas: Iterable[float], betas: Iterable[float]
) -> list[Activation]:
    """Each function that takes an alpha or a beta uses up the next, or else has its default."""
    supplies = iter(alphas), iter(betas)
    activations = []
    for name in names:
        if (kind := _KINDS.get(name.lower())) is None:
            raise UnsupportedError(f'has the activation "{name}", not one of {", ".join(_KINDS)}')
        activations.append(Activation(name.lower(), tuple(map(next, supplies, kind.defaults))))
    return activations
