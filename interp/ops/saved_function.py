"""A custom operator with its own gradient, as a saved model holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp.ir.graph import Graph, Value
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.random.base import random_nodes, unseeded_nodes
from interp.ops.semantics import require_results
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError, UnsupportedError


@dataclass(frozen=True, eq=False)
class LocalFunction:
    """The graphs of an ONNX local function. They are expansions, not subgraphs of a node."""

    key: str
    forward: Graph
    backward: Graph | str
    """The graph from (*inputs, *outputs, *output_grads) to input gradients, or why it is absent."""

    def __repr__(self) -> str:
        return self.key


class SavedFunction(Operator):
    domain = "interp"

    function: LocalFunction

    def check_attributes(self) -> None:
        forward, backward = self.function.forward, self.function.backward
        inputs, outputs = len(forward.inputs), len(forward.outputs)
        if isinstance(backward, Graph) and (
            len(backward.inputs) != inputs + 2 * outputs or len(backward.outputs) != inputs
        ):
            raise ModelError("has a backward function that does not fit its inputs and outputs")

    @property
    def is_random(self) -> bool:
        return bool(random_nodes(self.function.forward))

    def is_nondeterministic(self, inputs: Sequence[Value | None]) -> bool:
        return bool(unseeded_nodes(self.function.forward.nodes))

    def expand(self, *inputs: Tensor) -> list[Tensor]:
        return _traced(self.function.forward, inputs)

    def grad(self, out: Outputs, *inputs: Tensor) -> list[Tensor]:
        if isinstance(backward := self.function.backward, str):
            raise UnsupportedError(
                f"{self.function.key} has a backward function that could not be saved "
                f"({backward}). Differentiate the original model"
            )
        return _traced(backward, [*inputs, *out.values, *out.grads])


def _traced(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    tensors = dict(zip(graph.inputs, inputs, strict=True))

    def find(value: Value) -> Tensor:
        return tensors[value] if value in tensors else Tensor(Value(type=value.type))

    for node in graph.nodes:
        operands = (find(value) if value else None for value in node.inputs)
        results = apply(node.op, *operands, outputs=len(node.outputs))
        require_results(node, len(results))
        tensors.update(zip(node.outputs, results, strict=True))
    return [find(value) for value in graph.outputs]
