"""A lowered graph: its steps and its memory, for any sizes."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.running.machine import Machine
from interp.backends.cpu.running.table import Quantities, Table
from interp.backends.cpu.steps import KernelStep
from interp.ir.dtypes import INT64
from interp.ir.types import Data
from interp.lowering.steps import DefinitionStep, Place, Step, buffer_of
from interp.lowering.view import Buffer


class Phase(NamedTuple):
    """What happens between two returns to Python."""

    work: Table | DefinitionStep
    dying: list[int]
    """The Python objects that no later phase needs."""


class Schedule:
    """Buffers go by their numbers. The inputs are the first."""

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[Buffer],
        outputs: Sequence[Place],
        slots: dict[Buffer, int],
        machine: Machine,
    ) -> None:
        self.outputs = outputs
        self.steps = [step.info for step in steps]
        uses = [step.buffers for step in steps]
        everything = [
            *inputs,
            *(buffer for used in uses for buffer in used),
            *map(buffer_of, outputs),
        ]
        self.numbers = {buffer: number for number, buffer in enumerate(dict.fromkeys(everything))}
        self.quantities = Quantities()
        self.phases = self._phases(steps)
        kernels = [step for step in steps if isinstance(step, KernelStep)]
        self.scratch = [self.quantities.index(n) for n in {0, *(step.scratch for step in kernels)}]
        self.tasks = [self.quantities.index(n) for n in {0, *(step.tasks for step in kernels)}]
        self.arena = np.array(
            [(self.numbers[b], slot, self.quantities.index(b.size)) for b, slot in slots.items()],
            INT64,
        ).reshape(-1, 3)
        """The number, the slot and the size of each buffer in the arena."""
        self.made = [buffer for buffer in self.numbers if buffer.make]
        addressed = {buffer for step in kernels for buffer in step.buffers}
        self.constants: list[Data] = [
            machine.constant(b.array) if b in addressed and b.array is not None else b.array
            for b in self.numbers
        ]
        self.addresses = np.array(
            [0 if x is None else x.ctypes.data for x in self.constants], INT64
        )
        self.table_bytes = max((w.bytes for w, _ in self.phases if isinstance(w, Table)), default=0)
        results = {buffer_of(place) for place in outputs if buffer_of(place).home == "result"}
        self.is_self_contained = len(kernels) == len(steps) and len(results) == len(outputs)

    def _phases(self, steps: Sequence[Step]) -> list[Phase]:
        groups: list[list[Any]] = []
        for is_native, run in groupby(steps, lambda step: isinstance(step, KernelStep)):
            members = list(run)
            groups += [members] if is_native else [[step] for step in members]
        phases, needed = [], set(map(buffer_of, self.outputs))
        for group in reversed(groups):
            used = {b for step in group for b in step.buffers if b.home == "given"}
            is_native = isinstance(group[0], KernelStep)
            work = Table(group, self.quantities, self.numbers) if is_native else group[0]
            phases.append(Phase(work, [self.numbers[buffer] for buffer in used - needed]))
            needed |= used
        return phases[::-1]
