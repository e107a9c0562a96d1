"""Older transforms and windows."""

from ..upgrade import Draft, upgrade


@upgrade("DFT", before=20)
def _axis_was_an_attribute(node: Draft) -> None:
    node.attributes.setdefault("axis", 1)
    node.move_to_input("axis", 2)


@upgrade("HammingWindow", before=29)
def _coefficients_were_fixed(node: Draft) -> None:
    node.attributes = {"alpha": 25 / 46, "beta": 21 / 46} | node.attributes
