"""Gathers from a tensor that a loop captures.

The gradient of one is as large as the whole tensor. So a backward loop stacks only the gradients
of the rows that were read, and they are scattered once, after it.
"""

from collections.abc import Collection

from interp.ir.dtypes import is_float
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.elementwise.base import Elementwise
from interp.ops.elementwise.cast import Cast
from interp.ops.gradients import passes_gradients
from interp.ops.layout.gather import Gather
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.reshape import Identity, Reshape, Squeeze, Unsqueeze
from interp.ops.operator import Operator
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor


def lookups_of(body: Graph, tables: Collection[int], steady: Collection[int]) -> dict[Node, int]:
    """Return the Gathers that are the only readers of some `tables`, each with its table.

    These are positions among the body's inputs. The `steady` ones keep their shapes in every
    iteration, and a Gather counts only if its indices then do too.
    """
    stackable = _steady_values(body, [body.inputs[index] for index in steady])
    readers = body.consumers()
    found: dict[Node, int] = {}
    for index in tables:
        table = body.inputs[index]
        nodes = [node for node in readers[table] if passes_gradients(node.op)]
        if table not in body.outputs and all(_looks_up(node, table, stackable) for node in nodes):
            found |= dict.fromkeys(nodes, index)
    return found


def _looks_up(node: Node, table: Value, steady: Collection[Value]) -> bool:
    return type(node.op) is Gather and node.inputs[0] is table and node.inputs[1] in steady


def _steady_values(body: Graph, inputs: list[Value]) -> set[Value]:
    steady = {*inputs, *(value for value in body.values() if value.constant is not None)}
    for node in body.nodes:
        if isinstance(node.op, Reshape | Squeeze | Unsqueeze):
            follows = all(value.constant is not None for value in node.operands[1:])
        else:
            follows = isinstance(node.op, Elementwise | Cast | Identity | Gather)
        if follows and steady.issuperset(node.operands):
            steady.update(node.outputs)
    return steady


class LookupGradient(Operator):
    """The gradient of `table`, from a Gather's gradients and indices, stacked over iterations."""

    domain = "interp"
    axis: int

    def infer(self, rows: TensorType, indices: TensorType, table: TensorType) -> TensorType:
        return table

    def expand(self, rows: Tensor, indices: Tensor, table: Tensor) -> Tensor:
        if rows.shape[0] == 0 or not is_float(table.dtype):
            return table.zeros_like()
        axis = checked_axis(self.axis, table.rank)
        order = [*range(1, axis + 1), 0, *range(axis + 1, rows.rank)]
        return GatherGradient(axis=axis)(rows.transpose(*order), indices, table.shape[axis])
