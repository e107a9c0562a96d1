"""Running a schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.machine import Machine
from interp.backends.cpu.memory import ALIGNMENT, dense_array
from interp.backends.cpu.pool import POOL
from interp.backends.cpu.schedule import Schedule
from interp.backends.cpu.table import Table
from interp.ir.dims import evaluate as evaluate_dim
from interp.ir.dtypes import INT64, Array, DType
from interp.ir.errors import Error, InputError, ShapeError
from interp.ir.types import Data
from interp.lowering.steps import DefinitionStep, Place
from interp.lowering.view import Buffer, View
from interp.ops.semantics import blame, evaluate
from interp.runtime.backend import Runner, Sizes, StepInfo


@dataclass(frozen=True)
class CpuProgram:
    schedule: Schedule
    machine: Machine

    @property
    def steps(self) -> Sequence[StepInfo]:
        return self.schedule.steps

    def bind(self, sizes: Sizes) -> Runner:
        return Binding(self.schedule, self.machine, sizes)


class _Spot(NamedTuple):
    """A place, for one set of sizes. Without a `dtype` it is a whole Python object."""

    number: int
    in_arena: bool = False
    dtype: DType | None = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0


class Binding:
    """A schedule for one set of sizes. The arena starts with the threads' scratch memory."""

    def __init__(self, schedule: Schedule, machine: Machine, sizes: Sizes) -> None:
        self.schedule, self.machine, self.sizes = schedule, machine, sizes
        quantities = schedule.quantities.evaluate(sizes)
        self.threads = max(min(machine.threads, int(quantities[schedule.tasks].max())), 1)
        self.scratch_pitch = _rounded_up(int(quantities[schedule.scratch].max()))
        self.in_arena, slots, sizes_at = schedule.arena.T
        capacities = np.zeros(len(slots) + 1, INT64)
        np.maximum.at(capacities, slots + 1, _rounded_up(quantities[sizes_at]))
        capacities[0] = self.threads * self.scratch_pitch
        self.arena_bytes = sum(capacities.tolist())
        self.objects, self.offsets = list(schedule.constants), schedule.addresses.copy()
        self.offsets[self.in_arena] = capacities.cumsum()[slots]
        for buffer in schedule.made:
            assert buffer.make
            array = self.objects[schedule.numbers[buffer]] = buffer.make(sizes)
            array.flags.writeable = False
            self.offsets[schedule.numbers[buffer]] = array.ctypes.data
        self.outputs = [self._spot(place) for place in schedule.outputs]
        views = (place for place in schedule.outputs if isinstance(place, View))
        self.results = [
            self._spot(view) for view in dict.fromkeys(views) if view.buffer.home == "result"
        ]
        self.phases = [self._bind_phase(phase.work, quantities) for phase in schedule.phases]

    def __call__(self, inputs: Sequence[Data]) -> list[Data]:
        arena = self.machine.borrow_arena(self.arena_bytes)
        try:
            run = _Run(self, arena)
            for number, data in enumerate(inputs):
                run.hold(number, data)
            for spot in self.results:
                run.hold(spot.number, _allocated(spot))
            for (work, dying), bound in zip(self.schedule.phases, self.phases, strict=True):
                if isinstance(work, Table):
                    run.kernels(work, bound)
                else:
                    run.definition(work, *bound)
                for number in dying:
                    run.objects[number] = None
            return [run.objects[spot.number] for spot in self.outputs]
        finally:
            self.machine.return_arena(arena)

    def _bind_phase(self, work: Table | DefinitionStep, quantities: Array) -> Any:
        if isinstance(work, Table):
            return work.sized(quantities)
        return [p and self._spot(p) for p in work.inputs], [self._spot(p) for p in work.outputs]

    def _spot(self, place: Place) -> _Spot:
        if isinstance(place, Buffer):
            return _Spot(self.schedule.numbers[place])
        number, in_arena = self.schedule.numbers[place.buffer], place.buffer.home == "arena"
        shape, strides, (offset,) = (
            tuple([evaluate_dim(dim, self.sizes) for dim in dims])
            for dims in (place.shape, place.strides, [place.offset])
        )
        offset += int(self.offsets[number]) if in_arena else 0
        return _Spot(number, in_arena, place.dtype, shape, strides, offset)


class _Run:
    """The state of one run."""

    def __init__(self, binding: Binding, arena: Array) -> None:
        self._binding, self._arena, self._start = binding, arena, arena.ctypes.data
        self.objects = binding.objects.copy()
        self._addresses = binding.offsets.copy()
        self._addresses[binding.in_arena] += self._start

    def hold(self, number: int, data: Data) -> None:
        if number in self._binding.schedule.addressed:
            data = dense_array(data)
            self._addresses[number] = data.ctypes.data
        self.objects[number] = data

    def kernels(self, table: Table, sized: Array) -> None:
        binding = self._binding
        _words, address = table.placed(sized, self._addresses)
        scratch = self._start, binding.scratch_pitch
        done, status = POOL.run(
            binding.machine.target, address, len(table.steps), binding.threads, scratch
        )
        if status:
            step = table.steps[done]
            assert step.explain
            raise blame(
                " + ".join(step.info.labels), InputError(step.explain(status, binding.sizes))
            )

    def definition(
        self, step: DefinitionStep, inputs: list[_Spot | None], outputs: list[_Spot]
    ) -> None:
        try:
            results = evaluate(step.op, [spot and self._read(spot) for spot in inputs])
            for spot, result in zip(outputs, results, strict=False):
                if spot.dtype is not None and (result.shape, result.dtype) != (
                    spot.shape,
                    spot.dtype,
                ):
                    found = f"{result.dtype}{list(result.shape)}"
                    raise ShapeError(
                        f"gave {found}, where its rule says {spot.dtype}{list(spot.shape)}"
                    )
                self.hold(spot.number, self._detached(result))
        except Error as error:
            raise blame(" + ".join(step.info.labels), error) from error

    def _read(self, spot: _Spot) -> Data:
        memory = self._arena if spot.in_arena else self.objects[spot.number]
        if spot.dtype is None:
            return memory
        raw = dense_array(memory).reshape(-1).view(np.uint8)
        return np.ndarray(spot.shape, spot.dtype, raw, spot.offset, spot.strides)

    def _detached(self, data: Data) -> Data:
        """A definition may return views of its inputs, whose place in the arena will be reused."""
        if isinstance(data, list):
            return [self._detached(item) for item in data]
        shared = isinstance(data, np.ndarray) and np.may_share_memory(data, self._arena)
        return data.copy() if shared else data


def _allocated(spot: _Spot) -> Array:
    try:
        return np.empty(spot.shape, spot.dtype)
    except ValueError as error:
        raise MemoryError(f"cannot allocate {spot.dtype}{list(spot.shape)}") from error


def _rounded_up(size: Any) -> Any:
    return (size + ALIGNMENT - 1) & -ALIGNMENT
