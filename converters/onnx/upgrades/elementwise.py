"""Older activations and Clip."""

import numpy as np

from interp.ir.dtypes import FLOAT32
from interp.ops.elementwise.cast import CastLike
from interp.ops.layout.reshape import AlignAt

from ..upgrade import Draft, upgrade


@upgrade("Clip", before=11)
def _bounds_were_attributes(node: Draft) -> None:
    for index, name in enumerate(("min", "max"), start=1):
        if name in node.attributes:
            bound = np.array(node.attributes.pop(name), FLOAT32)
            node.set_input(index, CastLike()(bound, node.input(0)))


@upgrade("PRelu", before=7)
def _slopes_were_by_channel(node: Draft) -> None:
    node.set_input(1, AlignAt(axis=1)(node.input(1), node.input(0)))


@upgrade("Selu", before=6)
def _defaults_had_fewer_digits(node: Draft) -> None:
    node.attributes.setdefault("alpha", 1.6732)
    node.attributes.setdefault("gamma", 1.0507)
