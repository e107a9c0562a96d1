"""A node that is being converted to one opset."""

from dataclasses import dataclass
from typing import Any

from interp.ir.graph import Node, Value
from interp.ir.types import TensorType, Undetermined
from interp.ops.registry import qualified_name

from ..attributes import LOOP_ATTRIBUTES

_FILLED_BY_THE_LOADER = ("outputs", "captured", *LOOP_ATTRIBUTES)


class ExportError(Exception):
    """The opset cannot express the node. The message says why."""


class Unused(Value):
    """A result that has no name and no reader. It is left out where that is allowed."""


@dataclass
class ExportNode:
    """A copy of a node that downgrades edit."""

    op: Any
    key: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]
    gives_all_outputs: bool = False

    @staticmethod
    def of(node: Node) -> "ExportNode":
        attributes = {
            name: value
            for name, value in node.op.set_attributes().items()
            if value is not None and name not in _FILLED_BY_THE_LOADER
        }
        key = qualified_name(node.op.domain, node.op.name)
        return ExportNode(node.op, key, list(node.inputs), list(node.outputs), attributes)

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> TensorType:
        if (value := self.input(index)) is None or not isinstance(value.type, TensorType):
            raise Undetermined
        return value.type
