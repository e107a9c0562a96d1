"""Older casts."""

from ..proto import pb
from ..upgrade import Draft, upgrade


@upgrade("Cast", before=6)
def _dtype_was_a_name(node: Draft) -> None:
    if isinstance(name := node.attributes.get("to"), str):
        node.attributes["to"] = pb.TensorProto.DataType.Value(name.upper())
