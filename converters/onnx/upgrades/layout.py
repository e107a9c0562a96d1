"""Older reshaping, slicing and joining."""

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
