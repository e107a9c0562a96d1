"""The executor, which runs a linked program on any backend.

It binds sizes, lays out the arena, frees what is dead, calls definitions, records times and checks
the deadline. The backend supplies memory and launches kernel steps.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dtypes import DType
from interp.ir.types import Data
from interp.ops.semantics import with_label
from interp.program.calls import Evaluator, Sizes
from interp.program.steps import Place, Step, buffer_of, buffers_of
from interp.program.verifier import verify_extents
from interp.program.view import Buffer, View
from interp.runtime.backend import Arena, Definition, Layout, Memory, Workspace, as_words
from interp.runtime.linking import Executable, Phase
from interp.runtime.recording import Recording, StepRecord, current_recording
from interp.support.deadline import check_deadline
from interp.support.errors import Error, ShapeError


class BoundProgram:
    """An executable for one set of sizes. Several threads may run it at once."""

    def __init__(self, executable: Executable, sizes: Sizes) -> None:
        self._executable, self.sizes = executable, sizes
        self._memory = memory = executable.backend.memory
        evaluate, numbers = Evaluator(sizes), executable.numbers
        self._objects, self._addresses = executable.objects.copy(), executable.addresses.copy()
        self._layout = self._lay_out(evaluate)
        results = [
            place
            for place in dict.fromkeys(executable.outputs)
            if isinstance(place, View) and place.buffer.kind == "computed"
        ]
        self._results = [numbers[view.buffer] for view in results]
        self._outputs = [numbers[buffer_of(place)] for place in executable.outputs]
        self._peak = self._layout.total + sum(evaluate(view.buffer.size) for view in results)
        self.table_bytes: int = sum(evaluate(buffer.size) for buffer in executable.tables)
        self._needed = self._peak + self.table_bytes
        memory.admit(self._needed + self._peak_of_definitions(evaluate))
        if executable.to_verify:
            verify_extents(executable.to_verify, sizes)
        self._result_types = [(view.shape, view.dtype) for view in results]
        types = [*map(evaluate, self._result_types)]
        self._allocate_results = memory.outputs(types, executable.is_self_contained)
        self._owners = [
            self._load_table(b, evaluate(call)) for b, call in executable.tables.items()
        ]
        self._phases = [(self._bind(phase, evaluate), phase.dying) for phase in executable.phases]

    def run(self, inputs: Sequence[Data]) -> list[Data]:
        memory, objects = self._memory, self._objects.copy()
        objects[: len(inputs)] = inputs
        arena = memory.borrow_arena(self._layout, self._needed)
        try:
            for number, array in zip(self._results, self._allocate_results()):  # noqa: B905
                objects[number] = array
            if recording := current_recording():
                self._record(recording, objects, arena)
            else:
                for work, dying in self._phases:
                    work.run(objects, arena)
                    for number in dying:
                        objects[number] = None
        finally:
            memory.return_arena(arena)
        return [objects[number] for number in self._outputs]

    def _lay_out(self, evaluate: Callable[[Any], Any]) -> Layout:
        executable = self._executable
        wanted = (p.work.workspace(evaluate) for p in executable.phases if not p.is_definition)
        most = Workspace(*map(max, zip(Workspace(), *wanted, strict=True)))
        workspaces = [most.shared, *[most.per_thread] * most.threads]
        numbers, slots, kinds = executable.temporaries
        sizes, count = as_words([*map(evaluate, executable.sizes)])[kinds], len(workspaces)
        layout = self._memory.lay_out(
            np.concatenate([as_words(workspaces), sizes]),
            np.concatenate([np.arange(count), slots + count]),
        )
        self._addresses[numbers] = layout.offsets[count:]
        return layout

    def _peak_of_definitions(self, evaluate: Evaluator) -> int:
        live: dict[int, int] = {}
        total = peak = 0
        for phase in self._executable.phases:
            for buffer in map(buffer_of, phase.steps[0].writes if phase.is_definition else ()):
                live[self._executable.numbers[buffer]] = size = evaluate(buffer.size)
                total += size
            peak = max(peak, total)
            total -= sum(live.pop(number, 0) for number in phase.dying)
        return peak

    def _load_table(self, buffer: Buffer, contents: Any) -> object:
        """Fill a sized buffer, and return what keeps its address valid."""
        array = np.require(contents, buffer.dtype, ["C", "A"])
        array.flags.writeable = False
        return self._executable.load(buffer, array, self._objects, self._addresses)

    def _bind(self, phase: Phase, evaluate: Evaluator) -> Any:
        if not phase.is_definition:
            return phase.work.bind(evaluate, self._layout, self._addresses)
        (step,) = phase.steps
        inputs = [place and self._operand(place, evaluate) for place in step.inputs]
        outputs = [self._operand(place, evaluate) for place in step.writes]
        return _BoundDefinition(phase.work, self._memory, inputs, outputs)

    def _operand(self, place: Place, evaluate: Evaluator) -> "_Operand":
        number = self._executable.numbers[buffer_of(place)]
        if not isinstance(place, View):
            return _Operand(number)
        in_arena = place.buffer in self._executable.slots
        shape, strides, offset = evaluate((place.shape, place.strides, place.offset))
        offset += int(self._addresses[number]) if in_arena else 0
        return _Operand(number, in_arena, place.dtype, shape, strides, offset)

    def _record(self, recording: Recording, objects: list[Data], arena: Arena) -> None:
        """Run the phases, and add each step's time, bytes and tasks to the recording."""
        executable, evaluate = self._executable, Evaluator(self.sizes)
        clock = executable.backend.clock

        def bytes_of(step: Step) -> int:
            return sum(evaluate(buffer.size) for buffer in buffers_of(step))

        recording.peak_memory = max(recording.peak_memory, self._peak)
        for phase, (work, dying) in zip(executable.phases, self._phases, strict=True):
            if phase.is_definition:
                start = clock()
                work.run(objects, arena)
                seconds, size = clock() - start, bytes_of(phase.steps[0])
                recording.steps.append(StepRecord(phase.work.info, start, seconds, size, 1))
            else:
                times = work.timed(objects, arena)
                recording.steps += [
                    StepRecord(step.info, start, end - start, bytes_of(step), evaluate(step.tasks))
                    for step, (start, end) in zip(phase.steps, times, strict=True)
                ]
            for number in dying:
                objects[number] = None


class _Operand(NamedTuple):
    """A definition's input or output, for one set of sizes. With no `dtype`, a whole object."""

    number: int
    in_arena: bool = False
    dtype: DType | None = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0

    def read(self, memory: Memory, objects: list[Data], arena: Arena) -> Data:
        if self.dtype is None:
            return objects[self.number]
        if not self.in_arena:
            objects[self.number] = memory.dense(objects[self.number])
        base = arena if self.in_arena else objects[self.number]
        return memory.view(base, self.dtype, self.shape, self.strides, self.offset)

    def write(self, objects: list[Data], result: Data) -> None:
        """Check a result's type, which later kernels rely on, and store it."""
        if self.dtype is not None and (result.shape, result.dtype) != (self.shape, self.dtype):
            found = f"{result.dtype}{list(result.shape)}"
            raise ShapeError(f"gave {found}, where its rule says {self.dtype}{list(self.shape)}")
        objects[self.number] = result


class _BoundDefinition(NamedTuple):
    definition: Definition
    memory: Memory
    inputs: list[_Operand | None]
    outputs: list[_Operand]

    def run(self, objects: list[Data], arena: Arena) -> None:
        check_deadline()
        memory = self.memory
        try:
            inputs = [operand and operand.read(memory, objects, arena) for operand in self.inputs]
            if self.outputs[0].dtype is None:  # So no item of a sequence ever lies in the arena.
                inputs = [memory.detached(x, arena) for x in inputs]
            # A definition may return views of its inputs, whose place in the arena will be reused.
            for operand, result in zip(self.outputs, self.definition(inputs), strict=False):
                operand.write(objects, memory.detached(result, arena))
        except Error as error:
            raise with_label(" + ".join(self.definition.info.labels), error) from error
