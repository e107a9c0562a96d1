"""Older reshaping, slicing, joining and indexing."""

import math

import numpy as np

from interp.ir.dtypes import INT64
from interp.ops.layout.scatter import ScatterElements
from interp.ops.layout.sizes import Shape
from interp.ops.tensor import as_tensor, where

from ..upgrade import Draft, upgrade


@upgrade("Reshape", before=5)
def _shape_was_an_attribute(node: Draft) -> None:
    node.move_to_input("shape", 1)


@upgrade("Squeeze", "Unsqueeze", before=13)
def _axes_were_an_attribute(node: Draft) -> None:
    if node.attributes.get("axes") == ():
        del node.attributes["axes"]
    node.move_to_input("axes", 1)


@upgrade("Slice", before=10)
def _bounds_were_attributes(node: Draft) -> None:
    for index, name in enumerate(("starts", "ends", "axes"), start=1):
        node.move_to_input(name, index)


@upgrade("Split", before=13)
def _sizes_were_an_attribute(node: Draft) -> None:
    node.move_to_input("split", 1)


@upgrade("Concat", before=4)
def _axis_had_a_default(node: Draft) -> None:
    node.attributes.setdefault("axis", 1)


@upgrade("Split", before=2)
def _sizes_were_floats(node: Draft) -> None:
    if len(node.inputs) > 1 and node.inputs[1] is not None:
        node.set_input(1, node.input(1).astype(INT64))


@upgrade("Pad", before=2)
def _pads_were_paddings(node: Draft) -> None:
    node.attributes["pads"] = node.attributes.pop("paddings")


@upgrade("Pad", before=11)
def _pads_and_value_were_attributes(node: Draft) -> None:
    node.move_to_input("pads", 1)
    if value := node.attributes.pop("value", 0):
        node.set_input(2, node.input(0).like(float(value)))


@upgrade("Tile", before=6)
def _one_axis_was_tiled(node: Draft) -> None:
    """Files of these opsets also hold the later form, which has two inputs."""
    if len(node.inputs) == 3:
        x, count, axis = node.input(0), node.input(1), node.input(2)
        ones = Shape()(x) * 0 + 1
        axis, count = (scalar.astype(INT64).reshape(1) for scalar in (axis, count))
        node.inputs = [x, ScatterElements()(ones, axis, count)]


@upgrade("Scatter", before=math.inf)
def _scatter_is_scatter_elements(node: Draft) -> None:
    node.key = "ScatterElements"


@upgrade("OneHot", before=11)
def _negative_indices_were_out_of_range(node: Draft) -> None:
    indices = node.input(0).astype(INT64)
    node.set_input(0, where(indices < 0, as_tensor(2**63 - 1), indices))


@upgrade("TopK", before=10)
def _k_was_an_attribute(node: Draft) -> None:
    node.set_input(1, as_tensor(np.array([node.attributes.pop("k")], INT64)))
