"""Running a subgraph along the axes of tensors."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, TypeVar

import numpy as np

from interp.ir.conditions import require_equal
from interp.ir.dims import Dim, at_least, unknown_dim
from interp.ir.dtypes import STRING, Array
from interp.ir.errors import InputError, ModelError, ShapeError
from interp.ir.graph import Graph
from interp.ir.types import UNKNOWN, Data, SequenceType, TensorType, Type, type_of
from interp.ops.control.base import BODY_ERRORS, Control, Outside
from interp.ops.control.iteration import empty_stacks, settle, stacked, stacked_type
from interp.ops.operator import InferBody, RunBody
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer, require_shape

_Item = TypeVar("_Item")


@operator
class Scan(Control):
    """`body` maps (*states, *slices of the scan inputs) to (*states, *scan outputs)."""

    body: Graph
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[Literal[0, 1], ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[Literal[0, 1], ...] = ()

    @property
    def states(self) -> int:
        return len(self.body.inputs) - self.captured - self.num_scan_inputs

    @property
    def scanned(self) -> int:
        return len(self.body.outputs) - self.states

    @property
    def input_axes(self) -> tuple[int, ...]:
        return self.scan_input_axes or (0,) * self.num_scan_inputs

    @property
    def output_axes(self) -> tuple[int, ...]:
        return self.scan_output_axes or (0,) * self.scanned

    def check_attributes(self) -> None:
        if self.num_scan_inputs < 1 or self.states < 0 or self.scanned < 0:
            raise ModelError(f"has num_scan_inputs={self.num_scan_inputs}, unfit for its body")
        for side, count in (("input", self.num_scan_inputs), ("output", self.scanned)):
            for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
                if (given := len(getattr(self, name))) not in (0, count):
                    raise ModelError(f"has {given} {name} for {count} scan {side}s")

    def infer(self, *inputs: Type, infer: InferBody) -> list[Type]:
        initial, sources, captured = self.parts(inputs)
        length, slices = _sliced(sources, self.input_axes)
        outside = Outside(inputs)
        try:
            states, results = settle(
                lambda states: infer(self.body, [*states, *slices, *captured]), initial, outside
            )
        except BODY_ERRORS:
            if at_least(length, 1) and outside.binds(length):
                raise
            return [UNKNOWN] * len(self.body.outputs)
        items = zip(map(outside.view, results[self.states :]), self.output_axes, strict=True)
        return [*map(outside.view, states), *(stacked_type(t, length, axis) for t, axis in items)]

    def eval(self, *inputs: Data, run: RunBody) -> tuple[Data, ...]:
        states, sources, captured = self.parts(inputs)
        length, slice_types = _sliced(list(map(type_of, sources)), self.input_axes)
        if length == 0:
            types = [*map(type_of, states), *slice_types, *map(type_of, captured)]
            return *states, *empty_stacks(self.body, types, self.output_axes)
        sources = [np.moveaxis(x, a, 0) for x, a in zip(sources, self.input_axes, strict=True)]
        sources = _directed(sources, self.scan_input_directions)
        split, rows = len(states), []
        for index in range(len(sources[0])):
            results = run(self.body, [*states, *(x[index, ...] for x in sources), *captured])
            states = results[:split]
            rows.append(results[split:])
        columns = _directed(list(zip(*rows, strict=True)), self.scan_output_directions)
        return *states, *map(stacked, columns, self.output_axes)

    def parts(self, inputs: Sequence[_Item]) -> tuple[list[_Item], list[_Item], list[_Item]]:
        """The initial states, the scan inputs and the captured values."""
        own, captured = self.split_captured(inputs)
        self.require_body_inputs(self.body, len(own))
        return own[: self.states], own[self.states :], captured


@operator
class BatchedScan(Control):
    """Opset 8's Scan: one scan along axis 1 for each index of axis 0, each of its own length.

    Scan outputs are padded with zeros to the full length.
    """

    domain = "interp"
    host_only = True

    body: Graph
    num_scan_inputs: int
    directions: tuple[Literal[0, 1], ...] = ()

    @property
    def scan(self) -> Scan:
        return Scan(
            body=self.body,
            captured=self.captured,
            num_scan_inputs=self.num_scan_inputs,
            scan_input_directions=self.directions,
        )

    def check_attributes(self) -> None:
        self.scan.check_attributes()

    def infer(self, lengths: Type | None, *inputs: Type, infer: InferBody) -> list[Type]:
        own, captured = self.split_captured(inputs)
        batch, rows = _sliced(own, [0] * len(own))
        return [stacked_type(t, batch) for t in self.scan.infer(*rows, *captured, infer=infer)]

    def eval(self, lengths: Array | None, *inputs: Data, run: RunBody) -> tuple[Array, ...]:
        scan = self.scan
        states, sources, captured = scan.parts(inputs)
        batch, rows = _sliced([*map(type_of, states + sources)], [0] * len(states + sources))
        full, slices = _sliced(rows[len(states) :], scan.input_axes)
        assert isinstance(full, int)
        if batch == 0:
            types = [*rows[: len(states)], *slices, *map(type_of, captured)]
            empty = empty_stacks(self.body, types, scan.output_axes)
            return *states, *(y.reshape(0, full, *y.shape[1:]) for y in empty)
        results = []
        for row, length in enumerate(_checked_lengths(lengths, len(sources[0]), full)):
            own = [*(x[row, ...] for x in states), *(x[row, :length] for x in sources)]
            found = scan.eval(*own, *captured, run=run)
            results.append(
                [*found[: len(states)], *(_padded(y, full) for y in found[len(states) :])]
            )
        return tuple(map(stacked, zip(*results, strict=True)))


def _sliced(sources: Sequence[Type], axes: Sequence[int]) -> tuple[Dim, list[Type]]:
    """The length that `sources` share along their `axes`, and the types of their slices."""
    lengths: list[Dim] = []
    slices: list[Type] = []
    for source, axis in zip(sources, axes, strict=True):
        if isinstance(source, SequenceType):
            raise ShapeError(f"a scan input must be a tensor, but is a {source}")
        if not isinstance(source, TensorType) or source.dims is None:
            slices.append(source if isinstance(source, TensorType) else UNKNOWN)
            continue
        index = checked_axis(axis, source.rank, "the scan input's axis")
        lengths.append(source.shape[index])
        slices.append(source.without_axis(index))
    what = "the lengths of the scan inputs"
    return reduce(lambda a, b: require_equal(a, b, what), lengths or [unknown_dim()]), slices


def _directed(series: list[Data], directions: Sequence[int]) -> list[Data]:
    flags = directions or [0] * len(series)
    return [each[::-1] if flag else each for each, flag in zip(series, flags, strict=True)]


def _checked_lengths(lengths: Array | None, batch: int, full: int) -> list[int]:
    if lengths is None:
        return [full] * batch
    require_integer(TensorType.of(lengths), "sequence_lens")
    require_shape(TensorType.of(lengths), [batch], "sequence_lens")
    if lengths.min() < 0 or lengths.max() > full:
        raise InputError(f"sequence_lens must lie in [0, {full}], but is {lengths.tolist()}")
    return list(lengths.tolist())


def _padded(y: Array, length: int) -> Array:
    padding = np.full((length - len(y), *y.shape[1:]), "" if y.dtype == STRING else 0, y.dtype)
    return np.concatenate([y, padding])
