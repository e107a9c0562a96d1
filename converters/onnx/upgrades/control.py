"""Older control flow."""

from ..upgrade import Draft, upgrade


@upgrade("Scan", before=9)
def _had_a_batch_axis(node: Draft) -> None:
    node.key = "interp::BatchedScan"
