"""What a file requires of loops, beyond what the IR does."""

import numpy as np

from interp.ir.dtypes import BOOL, INT64
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType
from interp.ops.control.iteration import LoopBase
from interp.ops.control.loop import Loop
from interp.ops.layout.reshape import Reshape
from interp.ops.operator import Operator
from interp.ops.random.base import random_nodes

from .draft import Unfit


def require_forward_draws(op: Operator) -> None:
    """Refuse a backward loop that would get other random numbers than its forward loop."""
    if isinstance(op, LoopBase) and op.replays and random_nodes(op.body):
        raise Unfit("it draws the random numbers of the forward pass again, in reverse order")


def conform_conditions(node: Node) -> list[Node]:
    """Give a lowered Loop's conditions the rank that its body declares, which runtimes check.

    Return the nodes that must precede it.
    """
    if not isinstance(node.op, Loop):
        return []
    body, shape = node.op.body, node.op.condition_shape
    if last := _reshaping(body.outputs[0], shape):
        body.nodes.append(last)
        body.outputs[0] = last.outputs[0]
    if not (first := _reshaping(node.inputs[1] if len(node.inputs) > 1 else None, shape)):
        return []
    node.inputs[1] = first.outputs[0]
    return [first]


def _reshaping(condition: Value | None, shape: tuple[int, ...]) -> Node | None:
    wanted = TensorType(BOOL, shape)
    if condition is None or condition.type == wanted:
        return None
    return Node(Reshape(), [condition, Value.of(np.array(shape, INT64))], [Value(type=wanted)])
