"""Running a schedule, for one set of sizes."""

import time
import warnings
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cuda.card import DeviceArray, Memory, Stream
from interp.backends.cuda.memory import run_detached
from interp.backends.cuda.schedule import Phase, Schedule
from interp.backends.cuda.steps import Call, DeviceStep, Size
from interp.ir.dims import evaluate as evaluate_dim
from interp.ir.dtypes import UINT8, Array
from interp.ir.types import Data, is_array
from interp.lowering.steps import DefinitionStep, Place, buffer_of
from interp.lowering.view import Buffer, View
from interp.ops.operator import Operator, RunBody
from interp.ops.semantics import blame, evaluate
from interp.runtime.backend import Sizes
from interp.runtime.eager import run_eagerly
from interp.runtime.recording import Recording, StepRecord, current_recording
from interp.support.deadline import check_deadline
from interp.support.errors import DeviceError, Error, InputError, ShapeError
from interp.support.properties import cached_property

_GRANULE = 256
"""Buffers in the arena start at multiples of this, which suits every kernel of the libraries."""


class _Launch(NamedTuple):
    call: Call
    spots: list[tuple[Buffer, int]]
    """Each view's buffer, and its offset there."""


class Binding:
    """The arena starts with the workspace of the libraries.

    The first run launches step by step, which is cheapest for sizes that never come again, and lets
    the libraries load their kernels. The second captures each phase as a graph.
    """

    def __init__(self, schedule: Schedule, sizes: Sizes) -> None:
        self.schedule, self.card = schedule, schedule.store.card
        self.size: Size = cache(lambda dim: evaluate_dim(dim, sizes))
        self.made = cache(partial(_made, sizes))
        self.launches = {
            number: _Launch(
                step.bind(self.size), [(v.buffer, self.size(v.offset)) for v in step.views]
            )
            for number, step in enumerate(schedule.lowered.steps)
            if isinstance(step, DeviceStep)
        }
        slots = schedule.lowered.slots
        capacities = [0] * (max(slots.values(), default=-1) + 2)
        capacities[0] = max((each.call.workspace for each in self.launches.values()), default=0)
        for buffer, slot in slots.items():
            capacities[slot + 1] = max(capacities[slot + 1], self.size(buffer.size))
        ends = list(accumulate(-(-size // _GRANULE) * _GRANULE for size in capacities))
        self.offsets, self.arena_bytes = {b: ends[slot] for b, slot in slots.items()}, ends[-1]
        outputs = (place for place in schedule.lowered.outputs if isinstance(place, View))
        self.results = {view.buffer: view for view in outputs}
        self.graphs: dict[range, Any] = {}
        self.is_warm, self._is_status_clear = False, True
        self._start: int | None = None
        self._addresses: dict[Buffer, int] = {}

    @cached_property
    def uploaded(self) -> dict[Buffer, DeviceArray]:
        arrays = {buffer: resident.copy for buffer, resident in self.schedule.weights.items()}
        return arrays | {b: self.card.keep(self.made(b)) for b in self.schedule.sized}

    def __call__(self, inputs: Sequence[Data]) -> list[Data]:
        arena = self.schedule.store.arena(self.arena_bytes)
        if arena.ptr != self._start:
            self._addresses = {buffer: array.data.ptr for buffer, array in self.uploaded.items()}
            self._addresses |= {buffer: arena.ptr + at for buffer, at in self.offsets.items()}
            self._start, self.graphs = arena.ptr, {}
        run = _Run(self, arena, self._addresses.copy(), inputs)
        status = self.uploaded[self.schedule.status] if self.schedule.status else None
        if status is not None and not self._is_status_clear:
            status.fill(0)
        self._is_status_clear = False
        if recording := current_recording():
            run.record(recording)
        else:
            for phase in self.schedule.phases:
                run.perform(phase)
        self.is_warm = True
        if status is not None:
            self._require_good_data(self.card.download_at_checkpoint(status))
        self._is_status_clear = True
        return [run.read(place) for place in self.schedule.lowered.outputs]

    def _require_good_data(self, status: Array) -> None:
        number, culprit = status.tolist()
        if number:
            labels, explain = self.schedule.checks[number - 1]
            raise blame(" + ".join(labels), InputError(explain(culprit, self.size)))


def _made(sizes: Sizes, buffer: Buffer) -> Array:
    assert buffer.make
    array = buffer.make(sizes)
    array.flags.writeable = False
    return array


def _evaluated(inputs: list[Data], run_body: RunBody, op: Operator) -> list[Data]:
    """A program's nodes have no subgraphs, and its plan has checked their inputs."""
    return evaluate(op, inputs)


class _Run:
    """The state of one run."""

    def __init__(
        self, binding: Binding, arena: Memory, addresses: dict[Buffer, int], inputs: Sequence[Data]
    ) -> None:
        self._binding, self._schedule, self._card = binding, binding.schedule, binding.card
        self._arena, self._addresses, self._stream = arena, addresses, binding.card.stream
        self._objects = dict(zip(binding.schedule.lowered.inputs, inputs, strict=True))
        self._dense: dict[Buffer, DeviceArray] = {}
        for buffer, view in binding.results.items():
            memory = self._card.allocate(binding.size(buffer.size))
            shape = tuple(map(binding.size, view.shape))
            self._dense[buffer] = self._card.array(memory, view.dtype, shape)
            addresses[buffer] = memory.ptr

    def perform(self, phase: Phase) -> None:
        if len(phase.steps) > 1 and (graph := self._graph(phase.steps)):
            graph.launch(self._stream)
        elif phase.steps[0] in self._schedule.placements:
            self._define(phase.steps[0])
        else:
            for buffer in phase.floating:
                self._addresses[buffer] = self._on_device(buffer).data.ptr
            self._enqueue(phase.steps, self._stream)
        if self._schedule.last_check in phase.steps:
            self._card.checkpoint()
        for buffer in phase.dying:
            del self._objects[buffer]
            self._dense.pop(buffer, None)

    def record(self, recording: Recording) -> None:
        """Run step by step, between events. Nothing waits for them until the end."""
        card, began = self._card, time.perf_counter()
        origin, marks = card.mark(), []
        for phase in self._schedule.phases:
            for number in phase.steps:
                start = card.mark()
                self.perform(phase._replace(steps=range(number, number + 1), dying=[]))
                marks.append((number, start, card.mark()))
        for number, start, end in marks:
            launch = self._binding.launches.get(number)
            size = sum(map(self._bytes, set(self._schedule.lowered.steps[number].buffers)))
            times = began + card.seconds(origin, start), card.seconds(start, end)
            tasks = launch.call.blocks if launch else 1
            recording.steps.append(StepRecord(self._schedule.info(number), *times, size, tasks))
        held = self._binding.arena_bytes + sum(map(self._bytes, self._binding.results))
        recording.peak_memory = max(recording.peak_memory, held)

    def read(self, place: Place) -> Data:
        """On the side where it is. A view of the arena lasts only until the next step."""
        binding, buffer = self._binding, buffer_of(place)
        if not isinstance(place, View):
            return self._whole(buffer)
        shape, strides = (tuple(map(binding.size, dims)) for dims in (place.shape, place.strides))
        offset = binding.size(place.offset)
        if buffer.home == "arena":
            memory = self._arena + binding.offsets[buffer]
        elif isinstance(whole := self._whole(buffer), np.ndarray):
            raw = np.ascontiguousarray(whole).reshape(-1).view(UINT8)
            return np.ndarray(shape, place.dtype, raw, offset, strides)
        else:
            memory = self._on_device(buffer).data
        return self._card.array(memory + offset, place.dtype, shape, strides)

    def _whole(self, buffer: Buffer) -> Data:
        if buffer.home == "given":
            return self._objects[buffer]
        if buffer.home == "result":
            return self._dense[buffer]
        return self._binding.made(buffer) if buffer.home == "sized" else buffer.array

    def _on_device(self, buffer: Buffer) -> DeviceArray:
        if buffer not in self._dense:
            self._dense[buffer] = self._card.dense(self._objects[buffer])
        return self._dense[buffer]

    def _bytes(self, buffer: Buffer) -> int:
        if buffer.home == "arena":
            return self._binding.size(buffer.size)
        return whole.nbytes if is_array(whole := self._whole(buffer)) else 0

    def _enqueue(self, numbers: range, stream: Stream) -> None:
        addresses, workspace = self._addresses, self._arena.ptr
        for number in numbers:
            call, spots = self._binding.launches[number]
            call.enqueue(stream, [*[addresses[b] + offset for b, offset in spots], workspace])

    def _graph(self, numbers: range) -> Any:
        """None in the first run, and if the steps cannot be captured."""
        graphs = self._binding.graphs
        if self._binding.is_warm and numbers not in graphs:
            try:
                graphs[numbers] = self._card.capture(partial(self._enqueue, numbers))
            except DeviceError as error:
                graphs[numbers] = None
                warnings.warn(f"steps are launched one by one, as {error}", stacklevel=1)
        return graphs.get(numbers)

    def _define(self, number: int) -> None:
        check_deadline()
        step = self._schedule.lowered.steps[number]
        assert isinstance(step, DefinitionStep)
        inputs = [place and self.read(place) for place in step.inputs]

        def compute(given: Sequence[Data]) -> list[Data]:
            return self._schedule.placements[number].run(_evaluated, [*given], run_eagerly)

        try:
            results = run_detached(self._card, compute, inputs, [self._arena.mem.ptr])
            for place, result in zip(step.outputs, results, strict=False):
                if isinstance(place, View):
                    self._require_type(place, result)
                self._objects[buffer_of(place)] = result
        except Error as error:
            raise blame(" + ".join(step.info.labels), error) from error

    def _require_type(self, view: View, result: Data) -> None:
        """Kernels trust it."""
        shape = tuple(map(self._binding.size, view.shape))
        if (result.dtype, result.shape) != (view.dtype, shape):
            found = f"{result.dtype}{list(result.shape)}"
            raise ShapeError(f"gave {found}, where its rule says {view.dtype}{list(shape)}")
