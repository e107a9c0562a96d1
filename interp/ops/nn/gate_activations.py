"""The activation functions of a recurrence's gates."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from interp.ops.control.tracing import Numbers
from interp.ops.elementwise import activations as ops
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.elementwise.functions import Tanh
from interp.ops.tensor import Tensor, where
from interp.support.errors import UnsupportedError


class _Function(NamedTuple):
    function: Callable[..., Any]
    defaults: tuple[float, ...] = ()
    """The defaults of alpha and then beta, as far as the function takes them."""


_NUMPY = {
    "relu": _Function(lambda x: np.maximum(x, 0)),
    "tanh": _Function(np.tanh),
    "sigmoid": _Function(lambda x: 1 / (1 + np.exp(-x))),
    "affine": _Function(lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": _Function(lambda x, alpha: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": _Function(lambda x, alpha: np.where(x < alpha, 0, x), (1.0,)),
    "scaledtanh": _Function(lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": _Function(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": _Function(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "softsign": _Function(lambda x: x / (1 + abs(x))),
    "softplus": _Function(lambda x: np.logaddexp(x, 0)),
}

_TRACED: dict[str, Callable[..., Tensor]] = {
    "relu": ops.Relu(),
    "tanh": Tanh(),
    "sigmoid": ops.Sigmoid(),
    "affine": _NUMPY["affine"].function,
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
    """The name in lower case, since exporters vary."""
    parameters: tuple[float, ...]

    def __call__(self, x: Numbers, clip: float | None = None) -> Numbers:
        if isinstance(x, Tensor):
            bounded = x if clip is None else Clip()(x, x.like(-clip), x.like(clip))
            return _TRACED[self.name](bounded, *self.parameters)
        bounded = x if clip is None else np.clip(x, -clip, clip)
        return _NUMPY[self.name].function(bounded, *self.parameters)


def read_activations(
    names: Iterable[str], alphas: Iterable[float], betas: Iterable[float]
) -> list[Activation]:
    """Pair names with parameters. Each takes the next alpha and beta it needs, or its defaults."""
    given = iter(alphas), iter(betas)
    activations = []
    for name in names:
        if (kind := _NUMPY.get(name.lower())) is None:
            raise UnsupportedError(f'has the activation "{name}", not one of {", ".join(_NUMPY)}')
        activations.append(Activation(name.lower(), tuple(map(next, given, kind.defaults))))
    return activations
