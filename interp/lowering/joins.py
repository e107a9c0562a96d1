"""Images that are written straight into the Concat which joins their channels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from interp.ir.dims import Dim
from interp.ir.graph import Node, Value
from interp.lowering.view import View
from interp.ops.layout.slicing import Concat


class _Part(NamedTuple):
    whole: Value
    start: Dim


class Joins:
    def __init__(self, nodes: Sequence[Node] = (), outputs: Sequence[Value] = ()) -> None:
        self._parts: dict[Value, _Part] = {}
        self._wholes: dict[Value, View] = {}
        self._rooms: dict[Value, dict[Value, View]] = {}
        for node in nodes:
            if _joins_channels(node) and (whole := node.outputs[0]) not in outputs:
                starts = accumulate((part.tensor.shape[1] for part in node.operands), initial=0)
                for part, start in zip(node.operands, starts, strict=False):
                    self._parts.setdefault(part, _Part(whole, start))

    def room(self, value: Value, allocate: Callable[[Value], View]) -> View | None:
        """Where `value` belongs in its Concat. Each room is given out once."""
        if value not in self._parts:
            return None
        whole, start = self._parts.pop(value)
        if whole not in self._wholes:
            self._wholes[whole] = self.room(whole, allocate) or allocate(whole)
        room = _part_of(self._wholes[whole], start, value.tensor.shape)
        self._rooms.setdefault(whole, {})[value] = room
        return room

    def whole(self, value: Value, view_of: Callable[[Value], View]) -> View | None:
        """The Concat's memory, unless it has none or a room was used for something else."""
        rooms = self._rooms.get(value, {}).items()
        return self._wholes.get(value) if all(view_of(v) == room for v, room in rooms) else None


def has_channels_last(order: Sequence[int]) -> bool:
    return len(order) > 2 and list(order) == channels_last(len(order))


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _part_of(whole: View, start: Dim, shape: Sequence[Dim]) -> View:
    """Its strides follow from its own sizes, which only the plan's conditions make the whole's."""
    batch, channels, *spatial = shape
    wide = (batch, whole.strides[-1] // whole.dtype.itemsize, *spatial)
    view = View.dense(whole.buffer, whole.dtype, wide, channels_last(len(shape)))
    return replace(view, offset=whole.offset).narrowed(1, start, channels)


def _joins_channels(node: Node) -> bool:
    if not isinstance(node.op, Concat):
        return False
    rank = node.outputs[0].tensor.rank
    return rank > 2 and node.op.axis % rank == 1
