"""Older Dropout, and its mask."""

import math

from interp.ir.dtypes import FLOAT32
from interp.ops.elementwise.base import is_all
from interp.ops.elementwise.cast import CastLike
from interp.ops.random.dropout import Dropout
from interp.ops.tensor import Tensor, apply, as_tensor

from ..upgrade import Draft, upgrade


@upgrade("Dropout", before=7)
def _mode_was_an_attribute(node: Draft) -> None:
    node.set_input(2, as_tensor(not node.attributes.pop("is_test", 0)))


@upgrade("Dropout", before=10)
def _mask_had_the_dtype_of_the_data(node: Draft) -> tuple[Tensor, Tensor] | None:
    if node.outputs < 2:
        return None
    _ratio_was_an_attribute(node)
    result, mask = apply(Dropout(), *node.inputs, outputs=2)
    return result, CastLike()(mask, result)


@upgrade("Dropout", before=12)
def _ratio_was_an_attribute(node: Draft) -> None:
    node.move_to_input("ratio", 1, FLOAT32)


@upgrade("Dropout", before=math.inf)
def _gradient_needs_the_mask(node: Draft) -> Tensor | None:
    """So a node that may train has that output, whether or not its file asks for it."""
    training = node.inputs[2] if len(node.inputs) > 2 else None
    if node.outputs > 1 or training is None or is_all(training.constant, False):
        return None
    return apply(Dropout(seed=node.attributes.pop("seed", None)), *node.inputs, outputs=2)[0]
