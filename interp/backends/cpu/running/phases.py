"""What happens between two returns to Python: a run of kernels, or one NumPy definition.

Each takes the run's Python objects, by the numbers of their buffers, and its arena.
"""

import time
from typing import NamedTuple

import numpy as np

from interp.backends.cpu.running.arena import Arena
from interp.backends.cpu.running.dispatch import Dispatch
from interp.backends.cpu.running.memory import dense_array
from interp.backends.cpu.running.table import Table, evaluate_quantity
from interp.ir.dtypes import DType
from interp.ir.types import Data
from interp.lowering.steps import DefinitionStep, Step
from interp.ops.semantics import blame, evaluate
from interp.runtime.backend import Sizes
from interp.support.errors import Error, InputError, ShapeError


class Spot(NamedTuple):
    """A place, for one set of sizes. Without a `dtype` it is a whole Python object."""

    number: int
    in_arena: bool = False
    dtype: DType | None = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0

    def read(self, objects: list[Data], arena: Arena) -> Data:
        if self.dtype is None:
            return objects[self.number]
        if self.in_arena:
            raw = arena.memory
        else:
            objects[self.number] = whole = dense_array(objects[self.number])
            raw = whole.reshape(-1).view(np.uint8)
        return np.ndarray(self.shape, self.dtype, raw, self.offset, self.strides)


class Kernels(NamedTuple):
    table: Table
    dispatch: Dispatch
    sizes: Sizes

    def run(self, objects: list[Data], arena: Arena) -> None:
        table, dispatch, sizes = self
        arrays, hold = [], arena.hold
        for number in table.arrays:
            objects[number] = array = hold(objects[number])
            arrays.append(array)
        if not dispatch(arena, arrays):
            index, status = dispatch.failure(arena)
            step = table.steps[index]
            assert step.explain
            raise blame(" + ".join(step.info.labels), InputError(step.explain(status, sizes)))

    def timed(self, objects: list[Data], arena: Arena) -> list[tuple[Step, float, float, int]]:
        """Run, and give each step with its start, its end and its number of tasks."""
        self.run(objects, arena)
        times = self.dispatch.times(arena)
        return [
            (step, times[i], times[i + 1], evaluate_quantity(step.tasks, self.sizes))
            for i, step in enumerate(self.table.steps)
        ]


class Definition(NamedTuple):
    step: DefinitionStep
    inputs: list[Spot | None]
    outputs: list[Spot]

    def run(self, objects: list[Data], arena: Arena) -> None:
        try:
            inputs = [spot and spot.read(objects, arena) for spot in self.inputs]
            if self.outputs[0].dtype is None:  # So no item of a sequence ever lies in the arena.
                inputs = [_detached(x, arena) for x in inputs]
            for spot, result in zip(self.outputs, evaluate(self.step.op, inputs), strict=False):
                _require_as_planned(result, spot)
                objects[spot.number] = _detached(result, arena)
        except Error as error:
            raise blame(" + ".join(self.step.info.labels), error) from error

    def timed(self, objects: list[Data], arena: Arena) -> list[tuple[Step, float, float, int]]:
        start = time.perf_counter()
        self.run(objects, arena)
        return [(self.step, start, time.perf_counter(), 1)]


def _require_as_planned(result: Data, spot: Spot) -> None:
    """Kernels that follow will rely on it."""
    if spot.dtype is not None and (result.shape, result.dtype) != (spot.shape, spot.dtype):
        found = f"{result.dtype}{list(result.shape)}"
        raise ShapeError(f"gave {found}, where its rule says {spot.dtype}{list(spot.shape)}")


def _detached(data: Data, arena: Arena) -> Data:
    """A definition may return views of its inputs, whose place in the arena will be reused."""
    shared = isinstance(data, np.ndarray) and np.may_share_memory(data, arena.memory)
    return data.copy() if shared else data
