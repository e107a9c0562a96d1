"""The arguments of gradient rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from interp.ir.graph import Graph
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor

Differentiate: TypeAlias = Callable[[Graph, Sequence[int], Sequence[int]], Graph]
"""The type of `differentiate(body, of, wrt)`, which takes positions of outputs and of inputs.

The new graph takes the body's inputs and then a gradient for each of `of`. It gives the gradient
of each of `wrt`.
"""


def passes_gradients(op: Operator) -> bool:
    if op.defines("grad") or op.defines("decompose"):
        return True
    return not op.piecewise_constant and (op.defines("expand") or not op.is_random)


@dataclass(frozen=True)
class Outputs:
    """A node's results, and the gradients that have reached them."""

    values: Sequence[Tensor]
    reached: Sequence[Tensor | None]
    """Each result's gradient, or None if nothing depends on that result."""
    wanted: Sequence[int]
    """The inputs whose gradients are needed. Nodes for the others are dropped anyway."""

    @property
    def value(self) -> Tensor:
        return self.values[0]

    @property
    def grad(self) -> Tensor:
        return self.grads[0]

    @property
    def grads(self) -> list[Tensor]:
        """Each result's gradient, with zeros in place of None."""
        pairs = zip(self.values, self.reached, strict=True)
        return [value.zeros_like() if grad is None else grad for value, grad in pairs]

    @property
    def seeds(self) -> dict[int, Tensor]:
        """The gradients that are not None, by the position of their result."""
        return {index: grad for index, grad in enumerate(self.reached) if grad is not None}
