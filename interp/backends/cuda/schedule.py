"""A lowered graph on the device: its weights there, and its steps in phases."""

from itertools import groupby
from typing import NamedTuple

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.definitions import Placement
from interp.backends.cuda.memory import Store
from interp.backends.cuda.steps import DeviceStep
from interp.ir.dtypes import DType
from interp.ir.types import TensorType
from interp.lowering.lower import Lowered
from interp.lowering.steps import DefinitionStep, Step, buffer_of
from interp.lowering.view import Buffer, View
from interp.runtime.backend import StepInfo


class Phase(NamedTuple):
    """Steps whose memory is the same in every run, which a CUDA graph can hold, or one other."""

    steps: range
    floating: list[Buffer]
    """The inputs and the results of definitions whose addresses it needs."""
    dying: list[Buffer]
    """Those of them that no later step uses."""


class Schedule:
    def __init__(self, lowered: Lowered, build: Builder, store: Store) -> None:
        self.lowered, self.store, self.checks = lowered, store, build.checks
        self.status = build.status_words.buffer if build.checks else None
        checking = (n for n, step in enumerate(lowered.steps) if self.status in step.buffers)
        self.last_check = max(checking, default=-1)
        """The number of the last step that may report bad data."""
        launched = (step for step in lowered.steps if isinstance(step, DeviceStep))
        addressed = dict.fromkeys(buffer for step in launched for buffer in step.buffers)
        self.weights = {b: store.resident(b.array) for b in addressed if b.array is not None}
        self.sized = [buffer for buffer in addressed if buffer.home == "sized"]
        tensors = {v: place for v, place in build.places.items() if isinstance(v.type, TensorType)}
        held = {buffer_of(place): value.tensor.dtype for value, place in tensors.items()}
        self.placements = {
            number: self._placement(step, held)
            for number, step in enumerate(lowered.steps)
            if isinstance(step, DefinitionStep)
        }
        self.phases = _phases(lowered)

    def info(self, number: int) -> StepInfo:
        placement = self.placements.get(number)
        return self.lowered.steps[number].info._replace(
            on_host=bool(placement and placement.on_host)
        )

    def _placement(self, step: DefinitionStep, held: dict[Buffer, DType]) -> Placement:
        """`held` has the dtypes of the tensors that a definition takes whole, with no view."""
        dtypes = [place.dtype for place in (*step.inputs, *step.outputs) if isinstance(place, View)]
        constants = {
            index: place.array
            for index, place in enumerate(step.inputs)
            if isinstance(place, Buffer) and place.array is not None
        }
        dtypes += [held[p] for p in step.inputs if isinstance(p, Buffer) and p in held]
        placement = Placement(self.store.card, step.op, dtypes)
        for index, array in constants.items():
            if placement.uploads(index):
                placement.keep(index, array, self.store.resident(array))
        return placement


def _phases(lowered: Lowered) -> list[Phase]:
    def is_fixed(step: Step) -> bool:
        homes = {buffer.home for buffer in step.buffers}
        return isinstance(step, DeviceStep) and homes.isdisjoint({"given", "result"})

    spans: list[range] = []
    for fixed, group in groupby(range(len(lowered.steps)), lambda n: is_fixed(lowered.steps[n])):
        numbers = list(group)
        spans += (
            [range(numbers[0], numbers[-1] + 1)] if fixed else [range(n, n + 1) for n in numbers]
        )
    given = [
        [b for b in dict.fromkeys(lowered.steps[span[0]].buffers) if b.home == "given"]
        for span in spans
    ]
    last_use = {buffer: index for index, buffers in enumerate(given) for buffer in buffers}
    kept = set(map(buffer_of, lowered.outputs))
    return [
        Phase(span, buffers, [b for b in buffers if last_use[b] == index and b not in kept])
        for index, (span, buffers) in enumerate(zip(spans, given, strict=True))
    ]
