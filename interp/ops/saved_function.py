"""A custom operator with its own gradient, as a saved model holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp.ir.graph import Graph, Value
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.random.base import drawing_nodes, unseeded_nodes
from interp.ops.semantics import require_results
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError, UnsupportedError


@dataclass(frozen=True, eq=False)
class Definition:
    """The graphs of a local function. They are expansions, and so are not subgraphs of a node."""

    key: str
    forward: Graph
    backward: Graph | str
    """From (*inputs, *outputs, *output_grads) to each input's gradient, or why there is none."""

    def __repr__(self) -> str:
        return self.key


class SavedFunction(Operator):
    domain = "interp"

    definition: Definition

    def check_attributes(self) -> None:
        forward, backward = self.definition.forward, self.definition.backward
        inputs, outputs = len(forward.inputs), len(forward.outputs)
        if isinstance(backward, Graph) and (
            len(backward.inputs) != inputs + 2 * outputs or len(backward.outputs) != inputs
        ):
            raise ModelError("has a backward function that does not fit its inputs and outputs")

    @property
    def is_random(self) -> bool:
        return bool(drawing_nodes(self.definition.forward))

    def draws_anew(self, inputs: Sequence[Value | None]) -> bool:
        return bool(unseeded_nodes(self.definition.forward.nodes))

    def expand(self, *inputs: Tensor) -> list[Tensor]:
        return _traced(self.definition.forward, inputs)

    def grad(self, out: Outputs, *inputs: Tensor) -> list[Tensor]:
        if isinstance(backward := self.definition.backward, str):
            raise UnsupportedError(
                f"{self.definition.key} has a backward function that could not be saved "
                f"({backward}). Differentiate the original model"
            )
        return _traced(backward, [*inputs, *out.values, *out.grads])


def _traced(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Apply the nodes of `graph` to `inputs`, and return its outputs."""
    tensors = dict(zip(graph.inputs, inputs, strict=True))

    def find(value: Value) -> Tensor:
        return tensors[value] if value in tensors else Tensor(Value(type=value.type))

    for node in graph.nodes:
        operands = (find(value) if value else None for value in node.inputs)
        results = apply(node.op, *operands, outputs=len(node.outputs))
        require_results(node, len(results))
        tensors.update(zip(node.outputs, results, strict=True))
    return [find(value) for value in graph.outputs]
