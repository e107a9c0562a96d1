"""Loss scaling, which keeps gradients within the range of float16."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from interp.ir.graph import Graph, with_subgraphs
from interp.ir.types import TensorType
from interp.ops.custom import CustomOperator
from interp.ops.saved_function import SavedFunction
from interp.shapes.infer import infer_graph

_MIN_EXPONENT, _MAX_EXPONENT = -14, 15
"""The range of float16's normal numbers, since the scale seeds the backward pass."""
_GROWTH_INTERVAL = 200


class LossScale(NamedTuple):
    """A power of two that multiplies the loss, and then divides the gradients in float32."""

    exponent: int = _MAX_EXPONENT
    age: int = 0
    """The number of steps since the scale changed."""

    @property
    def factor(self) -> float:
        return 2.0**self.exponent

    def attempts(self) -> Iterator["LossScale"]:
        """Yield the scales to try on a batch: this one, then ever smaller ones."""
        yield self
        yield from map(LossScale, range(self.exponent - 1, _MIN_EXPONENT - 1, -1))

    def after_step(self) -> "LossScale":
        if self.age + 1 < _GROWTH_INTERVAL:
            return LossScale(self.exponent, self.age + 1)
        return LossScale(min(self.exponent + 1, _MAX_EXPONENT))

    @property
    def is_valid(self) -> bool:
        return _MIN_EXPONENT <= self.exponent <= _MAX_EXPONENT and self.age >= 0


def needs_loss_scaling(graph: Graph) -> bool:
    """Return whether the graph computes in float16, and a scaled loss gives scaled gradients.

    A user's backward function may clip its gradient, so that scaling would change what it does.
    """
    graphs = list(with_subgraphs(graph))
    ops = (node.op for each in graphs for node in each.nodes)
    if any(isinstance(op, CustomOperator | SavedFunction) and op.defines("grad") for op in ops):
        return False
    inferred = infer_graph(graph, [value.type for value in graph.inputs])
    types = (inferred.get(value, value.type) for each in graphs for value in each.values())
    return any(isinstance(type_, TensorType) and type_.dtype == np.float16 for type_ in types)
