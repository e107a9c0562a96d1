"""Running a schedule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interp.backends.cpu.running.dispatch import Dispatch
from interp.backends.cpu.running.machine import Machine
from interp.backends.cpu.running.memory import RECYCLED_BYTES
from interp.backends.cpu.running.phases import Definition, Kernels, Spot
from interp.backends.cpu.running.schedule import Phase, Schedule
from interp.backends.cpu.running.table import Table
from interp.ir.dims import evaluate
from interp.ir.dtypes import Array
from interp.ir.types import Data
from interp.lowering.steps import Place, Step, buffer_of
from interp.lowering.view import Buffer, View
from interp.runtime.backend import Runner, Sizes, StepInfo
from interp.runtime.recording import Recording, StepRecord, current_recording
from interp.support.limits import RUN_MEMORY

_LARGE_TABLES = _LARGE_RUN = 1 << 20


@dataclass(frozen=True)
class CpuProgram:
    schedule: Schedule
    machine: Machine

    @property
    def steps(self) -> Sequence[StepInfo]:
        return self.schedule.steps

    @property
    def is_self_contained(self) -> bool:
        return self.schedule.is_self_contained

    def bind(self, sizes: Sizes) -> Runner:
        binding = Binding(self.schedule, self.machine, sizes)
        if binding.made_bytes < _LARGE_TABLES:
            return binding
        self.machine.register(cached := _CachedBinding(self, sizes, binding))
        return cached


class _CachedBinding:
    """A binding with large arrays of its own, such as a Range's, which the machine may drop."""

    def __init__(self, program: CpuProgram, sizes: Sizes, binding: "Binding") -> None:
        self._program, self._sizes = program, sizes
        self._binding: Binding | None = binding

    @property
    def size(self) -> int:
        return binding.made_bytes if (binding := self._binding) else 0

    def clear(self) -> None:
        self._binding = None

    def __call__(self, inputs: Sequence[Data]) -> list[Data]:
        if not (binding := self._binding):
            program = self._program
            binding = self._binding = Binding(program.schedule, program.machine, self._sizes)
        return binding(inputs)


class Binding:
    """A schedule for one set of sizes. An arena holds a table, scratch memory and the buffers."""

    def __init__(self, schedule: Schedule, machine: Machine, sizes: Sizes) -> None:
        self._schedule, self._machine, self._sizes = schedule, machine, sizes
        quantities = schedule.quantities.evaluate(sizes)
        self._threads = max(min(machine.threads, int(quantities[schedule.tasks].max())), 1)
        own = [schedule.table_bytes, *[quantities[schedule.scratch].max()] * self._threads]
        in_arena, slots, sizes_at = schedule.arena.T
        self.layout = machine.lay_out(
            np.concatenate([own, quantities[sizes_at]]),
            np.concatenate([np.arange(len(own)), slots + len(own)]),
        )
        self._objects, self._offsets = list(schedule.constants), schedule.addresses.copy()
        self._offsets[in_arena] = self.layout.offsets[len(own) :]

        views = dict.fromkeys(place for place in schedule.outputs if isinstance(place, View))
        results = [self._spot(view) for view in views if view.buffer.home == "result"]
        self._results = [spot.number for spot in results]
        self._result_types = [(spot.shape, np.dtype(spot.dtype)) for spot in results]
        result_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._result_types)
        self._bytes = self.layout.total + result_bytes
        self.made_bytes = sum(evaluate(buffer.size, sizes) for buffer in schedule.made)
        RUN_MEMORY.require(self._bytes + self.made_bytes + self._peak_of_definitions())
        machine.has_run_large |= self._bytes + self.made_bytes >= _LARGE_RUN
        self._recycles = schedule.is_self_contained and result_bytes >= RECYCLED_BYTES

        for buffer in schedule.made:
            self._make(buffer)
        self._outputs = [schedule.numbers[buffer_of(place)] for place in schedule.outputs]
        self._phases = [(self._bind(phase, quantities), phase.dying) for phase in schedule.phases]

    def __call__(self, inputs: Sequence[Data]) -> list[Data]:
        machine, objects, recording = self._machine, self._objects.copy(), current_recording()
        objects[: len(inputs)] = inputs
        if machine.has_run_large:
            machine.trim(self._bytes + self.made_bytes)
        if self._recycles:
            results = machine.results.arrays(self._result_types)
        else:
            results = [np.empty(shape, dtype) for shape, dtype in self._result_types]
        for index, number in enumerate(self._results):
            objects[number] = results[index]
        arena = machine.borrow_arena(self.layout)
        try:
            for phase, dying in self._phases:
                if recording:
                    self._record(recording, phase.timed(objects, arena), objects)
                else:
                    phase.run(objects, arena)
                for number in dying:
                    objects[number] = None
        finally:
            machine.return_arena(arena)
        return [objects[number] for number in self._outputs]

    def _peak_of_definitions(self) -> int:
        """The most bytes that the results of NumPy definitions take at one time."""
        live: dict[int, int] = {}
        total = peak = 0
        for work, dying in self._schedule.phases:
            for spot in () if isinstance(work, Table) else map(self._spot, work.outputs):
                live[spot.number] = math.prod(spot.shape) * np.dtype(spot.dtype).itemsize
                total += live[spot.number]
            peak = max(peak, total)
            total -= sum(live.pop(number, 0) for number in dying)
        return peak

    def _make(self, buffer: Buffer) -> None:
        assert buffer.make
        number, array = self._schedule.numbers[buffer], buffer.make(self._sizes)
        array.flags.writeable = False
        self._objects[number] = array = self._machine.constant(array)
        self._offsets[number] = array.ctypes.data

    def _bind(self, phase: Phase, quantities: Array) -> Kernels | Definition:
        work = phase.work
        if not isinstance(work, Table):
            inputs = [self._spot(place) if place else None for place in work.inputs]
            return Definition(work, inputs, [*map(self._spot, work.outputs)])
        words = work.words(quantities, self._offsets, self.layout.offsets[0])
        placing = words, work.in_arena, work.in_arrays, len(work.arrays)
        target, steps = self._machine.target, len(work.steps)
        dispatch = Dispatch(target, self._threads, self.layout, steps, *placing)
        return Kernels(work, dispatch, self._sizes)

    def _spot(self, place: Place) -> Spot:
        if isinstance(place, Buffer):
            return Spot(self._schedule.numbers[place])
        number, in_arena = self._schedule.numbers[place.buffer], place.buffer.home == "arena"
        shape, strides, (offset,) = (
            tuple([evaluate(dim, self._sizes) for dim in dims])
            for dims in (place.shape, place.strides, [place.offset])
        )
        offset += int(self._offsets[number]) if in_arena else 0
        return Spot(number, in_arena, place.dtype, shape, strides, offset)

    def _record(
        self, recording: Recording, timed: list[tuple[Step, float, float, int]], objects: list[Data]
    ) -> None:
        def size(buffer: Buffer) -> int:
            held = objects[self._schedule.numbers[buffer]]
            return getattr(held, "nbytes", 0) or evaluate(buffer.size, self._sizes)

        recording.peak_memory = max(recording.peak_memory, self._bytes)
        recording.steps += [
            StepRecord(step.info, start, end - start, sum(map(size, set(step.buffers))), tasks)
            for step, start, end, tasks in timed
        ]
