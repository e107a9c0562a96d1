"""Older reductions."""

from ..upgrade import Draft, upgrade

_OTHERS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")


@upgrade("ReduceSum", before=13)
@upgrade(*(f"Reduce{name}" for name in _OTHERS), before=18)
def _axes_were_an_attribute(node: Draft) -> None:
    node.move_to_input("axes", 1)
