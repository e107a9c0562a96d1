"""The Scan operator."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, Self, TypeVar

import numpy as np

from interp.ir.dims import Dim, at_least, unknown_dim
from interp.ir.guards import require_equal
from interp.ir.types import UNKNOWN, Data, SequenceType, TensorType, Type, type_of
from interp.ops.control.backward_step import BackwardStep
from interp.ops.control.base import BODY_ERRORS, OuterScope
from interp.ops.control.iteration import (
    LoopBase,
    ScanOutputs,
    empty_stacks,
    fixed_point,
    stacked,
    stacked_type,
    with_persistent_lists,
    with_plain_lists,
)
from interp.ops.control.subgraphs import inlined, parameters, subgraph
from interp.ops.gradients import Differentiate, Outputs
from interp.ops.operator import InferBody, RunBody
from interp.ops.registry import operator
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError, ShapeError

_Item = TypeVar("_Item")


@operator
class Scan(LoopBase):
    """A loop whose `body` maps (*states, *slices of scan inputs) to (*states, *scan outputs)."""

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

    @property
    def input_directions(self) -> tuple[int, ...]:
        return self.scan_input_directions or (0,) * self.num_scan_inputs

    @property
    def output_directions(self) -> tuple[int, ...]:
        return self.scan_output_directions or (0,) * self.scanned

    def check_attributes(self) -> None:
        if self.num_scan_inputs < 1 or self.states < 0 or self.scanned < 0:
            raise ModelError(f"has num_scan_inputs={self.num_scan_inputs}, unfit for its body")
        for side, count in (("input", self.num_scan_inputs), ("output", self.scanned)):
            for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
                if (given := len(getattr(self, name))) not in (0, count):
                    raise ModelError(f"has {given} {name} for {count} scan {side}s")

    def infer(self, *inputs: Type, infer: InferBody) -> list[Type]:
        initial, sources, captured = self.parts(inputs)
        length, slices = sliced(sources, self.input_axes)
        scope = OuterScope(inputs)
        try:
            states, results = fixed_point(
                lambda states: infer(self.body, [*states, *slices, *captured]), initial, scope
            )
        except BODY_ERRORS:
            if at_least(length, 1) and scope.binds(length):
                raise
            return [UNKNOWN] * len(self.body.outputs)
        items = zip(map(scope.view, results[self.states :]), self.output_axes, strict=True)
        return [*map(scope.view, states), *(stacked_type(t, length, axis) for t, axis in items)]

    def eval(self, *inputs: Data, run: RunBody) -> tuple[Data, ...]:
        states, sources, captured = self.parts(inputs)
        length, slice_types = sliced(list(map(type_of, sources)), self.input_axes)
        if length == 0:
            types = [*map(type_of, states), *slice_types, *map(type_of, captured)]
            return *states, *empty_stacks(self.body, types, self.output_axes)
        sources = [np.moveaxis(x, a, 0) for x, a in zip(sources, self.input_axes, strict=True)]
        sources = _directed(sources, self.input_directions)
        split, rows, captured = len(states), ScanOutputs(), with_persistent_lists(captured)
        for index in range(count := len(sources[0])):
            given = [*with_persistent_lists(states), *(x[index, ...] for x in sources), *captured]
            results = self.run_iteration(run, index, count, given)
            states = results[:split]
            rows.add(results[split:])
        columns = _directed(list(zip(*rows, strict=True)), self.output_directions)
        return *with_plain_lists(states, inputs), *map(stacked, columns, self.output_axes)

    def grad(
        self, out: Outputs, *inputs: Tensor, differentiate: Differentiate
    ) -> list[Tensor | None]:
        """Run one Scan to record the states, and another over them in reverse."""
        seeds, successors = out.seeds, {index: index for index in range(self.states)}
        own = range(len(inputs) - self.captured)
        step = BackwardStep(
            self.body, successors, self.captured, seeds, out.wanted, own, differentiate
        )
        if not (count := step.carried + step.stacked):
            return [None] * len(inputs)
        _, sources, captured = self.parts(inputs)
        forward = self._recording(step.recorded)
        results = apply(forward, *inputs, outputs=len(forward.body.outputs))
        initial = step.initial([*results[: self.states], *sources, *captured], seeds)
        scanned = [*sources, *results[self.states :], *(seeds[i] for i in step.stacks)]
        grads = apply(self._backward(step), *initial, *scanned, *captured, outputs=count)
        return step.gradients(grads, inputs)

    def _recording(self, recorded: list[int]) -> Self:
        """Return a Scan whose scan outputs are the `recorded` states before each iteration."""
        given = parameters(len(self.body.inputs))
        results = [*inlined(self.body, *given)[: self.states], *(given[i] for i in recorded)]
        body = subgraph(given, results)
        return self.replace(body=body, scan_output_axes=(), scan_output_directions=())

    def _backward(self, step: BackwardStep) -> Self:
        given = parameters(len(self.body.inputs))
        carried, rows = parameters(step.carried), parameters(len(step.stacks))
        _, slices, captured = self.parts(given)
        own = [*carried, *slices, *(given[i] for i in step.recorded), *rows]
        inputs = list(zip(self.input_axes, self.input_directions, strict=True))
        outputs = list(zip(self.output_axes, self.output_directions, strict=True))
        read = inputs + [(0, 0)] * len(step.recorded)
        read += [outputs[index - self.states] for index in step.stacks]
        written = [inputs[index - self.states] for index in step.slices]
        written += [(0, 1)] * (step.stacked - len(written))
        return self.replace(
            body=subgraph([*own, *captured], step(given, carried, rows)),
            replays=not self.replays,
            num_scan_inputs=len(read),
            scan_input_axes=tuple(axis for axis, _ in read),
            scan_input_directions=tuple(1 - direction for _, direction in read),
            scan_output_axes=tuple(axis for axis, _ in written),
            scan_output_directions=tuple(1 - direction for _, direction in written),
        )

    def parts(self, inputs: Sequence[_Item]) -> tuple[list[_Item], list[_Item], list[_Item]]:
        own, captured = self.split_captured(inputs)
        self.require_body_inputs(self.body, len(own))
        return own[: self.states], own[self.states :], captured


def sliced(sources: Sequence[Type], axes: Sequence[int]) -> tuple[Dim, list[Type]]:
    """Return the length that `sources` share along `axes`, and the types of their slices."""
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
    return [each[::-1] if flag else each for each, flag in zip(series, directions, strict=True)]
