"""Older matrix products."""

from ..upgrade import Draft, upgrade


@upgrade("Gemm", before=7)
def _broadcasting_was_optional(node: Draft) -> None:
    """Without it C has the shape of the result, which broadcasting leaves as it is."""
    node.attributes.pop("broadcast", None)
