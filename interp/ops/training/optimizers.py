"""One step of an optimiser, over any number of parameters."""

from typing import ClassVar, Literal

import numpy as np

from interp.ir.dtypes import FLOAT64
from interp.ops.elementwise.functions import Sqrt
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_single, scalar_dim
from interp.ops.tensor import Tensor, where
from interp.support.errors import ModelError

_EPSILON = 1e-6


class Optimizer(Operator):
    """An update step. It takes all parameters, then all gradients, then each kind of state.

    The results are the new parameters, then each kind of new state. Each is computed in at least
    float32, and has the dtype of what it replaces.
    """

    domain = "ai.onnx.preview.training"
    states: ClassVar[int] = 1
    norm_coefficient: float = 0.0

    def schedule(self, rate: Tensor, count: Tensor) -> Tensor:
        """Return the learning rate after `count` steps. Both are float64 scalars."""
        return rate

    def update(self, count: Tensor, gradient: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Return the direction to descend in, and the new state."""
        raise NotImplementedError

    def descend(self, x: Tensor, step: Tensor) -> Tensor:
        return x - step

    def expand(self, rate: Tensor, count: Tensor, *tensors: Tensor) -> list[Tensor]:
        require_float(rate.type, "the learning rate")
        require_single(rate.type, "the learning rate")
        scalar_dim(count.type, "the update count")
        count = count.reshape().astype(FLOAT64)
        rate = self.schedule(rate.reshape().astype(FLOAT64), count)
        results = []
        for given in self._by_parameter(tensors):
            require_float(given[0].type, "each parameter")
            x, gradient, *state = (each.widened() for each in given)
            direction, *state = self.update(count, gradient + x * self.norm_coefficient, *state)
            new = self.descend(x, rate.astype(x.dtype) * direction), *state
            dtypes = (old.dtype for old in (given[0], *given[2:]))
            results.append([y.astype(dtype) for y, dtype in zip(new, dtypes, strict=True)])
        return [result for kind in zip(*results, strict=True) for result in kind]

    def _by_parameter(self, tensors: tuple[Tensor, ...]) -> list[tuple[Tensor, ...]]:
        each = 2 + self.states
        parameters, extra = divmod(len(tensors), each)
        if extra or not parameters:
            raise ModelError(f"needs {each} tensors for each parameter, but has {len(tensors)}")
        return [tensors[index::parameters] for index in range(parameters)]


@operator
class Adagrad(Optimizer):
    decay_factor: float = 0.0
    epsilon: float = _EPSILON

    def schedule(self, rate: Tensor, count: Tensor) -> Tensor:
        return rate / (1 + count * self.decay_factor)

    def update(self, count: Tensor, gradient: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        squares = state[0] + gradient * gradient
        return gradient / (Sqrt()(squares) + self.epsilon), squares


@operator
class Adam(Optimizer):
    states = 2
    # A file's attributes are float32, and 1 - beta magnifies the difference.
    alpha: float = float(np.float32(0.9))
    beta: float = float(np.float32(0.999))
    epsilon: float = _EPSILON
    norm_coefficient_post: float = 0.0

    def schedule(self, rate: Tensor, count: Tensor) -> Tensor:
        first, second = (1 - count.like(decay) ** count for decay in (self.alpha, self.beta))
        return rate * where(count > 0, Sqrt()(second) / first, 1)

    def update(self, count: Tensor, gradient: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        mean, squares = state
        mean = mean * self.alpha + gradient * (1 - self.alpha)
        squares = squares * self.beta + gradient * gradient * (1 - self.beta)
        return mean / (Sqrt()(squares) + self.epsilon), mean, squares

    def descend(self, x: Tensor, step: Tensor) -> Tensor:
        return (x - step) * (1 - self.norm_coefficient_post)


@operator
class Momentum(Optimizer):
    alpha: float
    beta: float
    mode: Literal["standard", "nesterov"]

    def update(self, count: Tensor, gradient: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        velocity = state[0] * self.alpha + where(count > 0, gradient * self.beta, gradient)
        return gradient + velocity * self.alpha if self.mode == "nesterov" else velocity, velocity
