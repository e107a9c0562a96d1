"""The optimisers' update rules, written with `Tensor`."""

import math
from dataclasses import astuple, dataclass
from numbers import Real
from typing import ClassVar

from interp.functions import sqrt
from interp.ops.tensor import Tensor
from interp.support.errors import InputError


@dataclass(frozen=True)
class Optimizer:
    """An update rule, whose fields are its hyperparameters."""

    learning_rate: float

    states: ClassVar[int]
    """The number of state tensors for each weight. They start as zeros."""

    def __post_init__(self) -> None:
        if not all(isinstance(x, Real) and 0 <= float(x) < math.inf for x in astuple(self)):
            raise InputError(f"the settings of {self} must be finite numbers, 0 or more")

    def update(
        self, weight: Tensor, grad: Tensor, state: list[Tensor], rate: Tensor, count: Tensor
    ) -> list[Tensor]:
        """Return the new weight and state. `count` is a float64, and 1 in the first step."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent with momentum. Weight decay is added to the gradient."""

    momentum: float = 0.0
    weight_decay: float = 0.0

    states = 1

    def update(
        self, weight: Tensor, grad: Tensor, state: list[Tensor], rate: Tensor, count: Tensor
    ) -> list[Tensor]:
        velocity = state[0] * self.momentum + grad + weight * self.weight_decay
        return [weight - rate * velocity, velocity]


@dataclass(frozen=True)
class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter)."""

    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01

    states = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.beta1, self.beta2) >= 1:
            raise InputError(f"the betas of {self} must be less than 1")

    def update(
        self, weight: Tensor, grad: Tensor, state: list[Tensor], rate: Tensor, count: Tensor
    ) -> list[Tensor]:
        mean = state[0] * self.beta1 + grad * (1 - self.beta1)
        square = state[1] * self.beta2 + grad * grad * (1 - self.beta2)
        first, second = ((1 - b**count).astype(weight.dtype) for b in (self.beta1, self.beta2))
        direction = mean / first / (sqrt(square / second) + self.epsilon)
        return [weight - rate * (direction + weight * self.weight_decay), mean, square]
