"""In-place concat: images are written straight into the Concat that joins their channels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from interp.ir.dims import Dim
from interp.ir.graph import Value
from interp.passes.results import ConcatPart
from interp.program.view import View, channels_last


class InPlaceConcats:
    """The memory allocated so far for the Concats that fusion has marked."""

    def __init__(self, parts: Mapping[Value, ConcatPart]) -> None:
        self._parts = dict(parts)
        self._wholes: dict[Value, View] = {}
        self._placed: dict[Value, dict[Value, View]] = {}

    def part(self, value: Value, allocate: Callable[[Value], View]) -> View | None:
        """Return where `value` belongs in its Concat, the first time that it is asked for."""
        if value not in self._parts:
            return None
        whole, start = self._parts.pop(value)
        if whole not in self._wholes:
            self._wholes[whole] = self.part(whole, allocate) or allocate(whole)
        view = _part_of(self._wholes[whole], start, value.tensor.shape)
        self._placed.setdefault(whole, {})[value] = view
        return view

    def whole(self, value: Value, view_of: Callable[[Value], View]) -> View | None:
        """Return a Concat's memory, unless it has none or a part of it holds something else."""
        placed = self._placed.get(value, {}).items()
        return self._wholes.get(value) if all(view_of(v) == view for v, view in placed) else None


def _part_of(whole: View, start: Dim, shape: Sequence[Dim]) -> View:
    """Return some channels of `whole`, with strides in terms of the part's own sizes.

    Only guards make those sizes equal to the whole's.
    """
    batch, channels, *spatial = shape
    wide = (batch, whole.strides[-1] // whole.dtype.itemsize, *spatial)
    view = View.dense(whole.buffer, whole.dtype, wide, channels_last(len(shape)))
    return replace(view, offset=whole.offset).narrowed(1, start, channels)
