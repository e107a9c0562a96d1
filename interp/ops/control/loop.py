"""The Loop operator."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from interp.ir.dims import Dim, at_least, maximum, unknown_dim
from interp.ir.dtypes import INT64, Array
from interp.ir.graph import Graph
from interp.ir.types import UNKNOWN, Data, TensorType, Type, join, lazy_type_of, without_contents
from interp.ops.containers.sequences import Record, SequenceAt
from interp.ops.control.backward_step import BackwardStep
from interp.ops.control.base import (
    BODY_ERRORS,
    OuterScope,
    element_of,
    known_element,
    known_truth,
    truth_of,
)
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
from interp.ops.tensor import Tensor, apply, as_tensor
from interp.support.errors import ModelError

_ONE = np.broadcast_to(np.int64(1), ())
_UNLIMITED = 2**63
_MAX_UNROLLED = 16
"""The most iterations that inference unrolls for more precise shapes."""


@operator
class Loop(LoopBase):
    """A loop whose `body` maps (counter, condition, *carried) to (condition, *carried, *scanned).

    A loop with a trip count and no condition ignores the body's. One with neither obeys it, as
    it could not end otherwise.
    """

    counter_rank: int = 0
    condition_rank: int = 0
    """The ranks that the body declares for its first two inputs. Each has one element."""

    @property
    def counter_shape(self) -> tuple[int, ...]:
        return (1,) * self.counter_rank

    @property
    def condition_shape(self) -> tuple[int, ...]:
        return (1,) * self.condition_rank

    @property
    def _truth(self) -> Array:
        """The condition that the body gets: true, since it runs only while that holds."""
        return np.broadcast_to(True, self.condition_shape)

    def control_types(self, counter: int | None = None) -> list[Type]:
        """Return the types of the body's counter and condition, in one iteration or any."""
        value = None if counter is None else np.full(self.counter_shape, counter, INT64)
        return [TensorType(INT64, self.counter_shape, value), TensorType.of(self._truth)]

    @property
    def carried(self) -> int:
        return len(self.body.inputs) - self.captured - 2

    @property
    def scanned(self) -> int:
        return len(self.body.outputs) - self.carried - 1

    def check_attributes(self) -> None:
        if self.carried < 0:
            raise ModelError("needs a body that takes the iteration number and the condition")
        if self.scanned < 0:
            raise ModelError(f"needs a body that gives a condition and {self.carried} more outputs")

    def infer(
        self,
        trips: Type | None = None,
        condition: Type | None = None,
        *inputs: Type,
        infer: InferBody,
    ) -> list[Type]:
        initial, captured = self.split_captured(inputs)
        self.require_body_inputs(self.body, 2 + len(initial))
        limit = None if trips is None else known_element(trips, INT64, "the trip count")
        starts = True if condition is None else known_truth(condition)
        runs = starts and (trips is None or (limit is not None and at_least(limit, 1)))
        scope = OuterScope([trips, *inputs])

        def step(carried: list[Type]) -> list[Type]:
            goes_on, *results = infer(self.body, [*self.control_types(), *carried, *captured])
            return [*results, goes_on]

        try:
            carried, (*results, goes_on) = fixed_point(step, initial, scope)
        except BODY_ERRORS:
            if runs:
                step(list(map(scope.view, initial)))  # Only the first iteration is certain.
            return [UNKNOWN] * (self.carried + self.scanned)
        results = list(map(scope.view, results))
        final = results[: self.carried] if runs else list(map(scope.view, carried))
        count = _count(limit, starts, condition is None or known_truth(goes_on))
        types = [*final, *(stacked_type(item, count) for item in results[self.carried :])]
        has_inner_sizes = list(map(scope.view, types)) != types
        if isinstance(count, int) and 0 < count <= _MAX_UNROLLED and has_inner_sizes:
            with suppress(*BODY_ERRORS):  # The run reports it, with the iteration's own data.
                return self._unrolled(count, inputs, infer, scope)
        return types

    def _unrolled(
        self, count: int, inputs: Sequence[Type], infer: InferBody, scope: OuterScope
    ) -> list[Type]:
        """Infer each iteration in turn, to find sizes that grow or depend on the counter."""
        carried, captured = self.split_captured(inputs)
        rows = []
        for counter in range(count):
            given = [*self.control_types(counter), *carried, *captured]
            results = list(map(scope.view, infer(self.body, given)))
            carried = results[1 : 1 + self.carried]
            rows.append(results[1 + self.carried :])
        columns = zip(*rows, strict=True)
        return [*carried, *(stacked_type(reduce(join, column), count) for column in columns)]

    def eval(
        self, trips: Data = None, condition: Data = None, *inputs: Data, run: RunBody
    ) -> tuple[Data, ...]:
        carried, captured = self.split_captured(inputs)
        self.require_body_inputs(self.body, 2 + len(carried))
        limit = _UNLIMITED if trips is None else element_of(trips, INT64, "the trip count")
        goes_on = condition is None or truth_of(condition)
        only_counts = condition is None and trips is not None
        captured = with_persistent_lists(captured)
        done, split, rows, truth = 0, len(carried), ScanOutputs(), self._truth
        while goes_on and done < limit:
            carried = with_persistent_lists(carried)
            given = [np.array(done, INT64, ndmin=self.counter_rank), truth, *carried, *captured]
            condition, *results = self.run_iteration(run, done, limit, given)
            goes_on, carried, done = only_counts or truth_of(condition), results[:split], done + 1
            if len(results) > split:
                rows.add(results[split:])
        carried = with_plain_lists(carried, inputs)
        if not done and self.scanned:
            initial = (without_contents(lazy_type_of(x)) for x in carried)
            types = [*self.control_types(), *initial, *map(lazy_type_of, captured)]
            return *carried, *empty_stacks(self.body, types, [0] * self.scanned)
        return *carried, *map(stacked, zip(*rows, strict=True))

    def grad(
        self, out: Outputs, *inputs: Tensor, differentiate: Differentiate
    ) -> list[Tensor | None]:
        """Run the loop once to record its carried values, and then its iterations in reverse."""
        seeds = {index + 1: grad for index, grad in out.seeds.items()}
        successors = {2 + index: 1 + index for index in range(self.carried)}
        wanted = [index for index in out.wanted if index >= 2]
        step = BackwardStep(self.body, successors, self.captured, seeds, wanted, [0], differentiate)
        if not (outputs := step.carried + step.stacked):
            return [None] * len(inputs)
        captured = self.split_captured(inputs)[1]
        count, *results = self._recording(step.recorded, inputs)
        initial = step.initial([*inputs[:2], *results[: self.carried], *captured], seeds)
        shared = [count, *results[self.carried :], *(seeds[i] for i in step.stacks), *captured]
        body = self._backward_body(step)
        backward = Loop(body=body, captured=len(shared), replays=not self.replays)
        grads = apply(backward, count, None, *initial, *shared, outputs=outputs)
        return step.gradients(grads, inputs)

    def _recording(self, recorded: list[int], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the iteration count, the last carried values, and a tape for each `recorded`.

        A tape is a sequence, not a scan output, since a carried value may change its shape.
        """
        given, tapes = parameters(len(self.body.inputs)), parameters(len(recorded))
        goes_on, *states = inlined(self.body, *given)[: 1 + self.carried]
        longer = [Record()(tape, states[i - 2]) for tape, i in zip(tapes, recorded, strict=True)]
        (counter, condition, *carried), captured = self.split_captured(given)
        count = (counter.reshape() if self.counter_rank else counter) + _ONE
        own = [counter, condition, *parameters(1), *carried, *tapes]
        body = subgraph([*own, *captured], [goes_on, count, *states, *longer])
        (trips, starts, *initial), captured = self.split_captured(inputs)
        initial = [as_tensor(0), *initial, *(Record()(None, inputs[i]) for i in recorded)]
        loop = self.replace(body=body)
        return apply(loop, trips, starts, *initial, *captured, outputs=len(initial))

    def _backward_body(self, step: BackwardStep) -> Graph:
        given, carried = parameters(len(self.body.inputs)), parameters(step.carried)
        tapes, stacks = parameters(len(step.recorded)), parameters(len(step.stacks))
        counter, condition, count = parameters(3)
        index = count - counter - _ONE
        given[0] = index.reshape(*self.counter_shape) if self.counter_rank else index
        given[1] = as_tensor(self._truth)
        for position, tape in zip(step.recorded, tapes, strict=True):
            given[position] = SequenceAt()(tape, index)
        grads = step(given, carried, [stack.take(index, 0) for stack in stacks])
        shared = [count, *tapes, *stacks, *self.split_captured(given)[1]]
        return subgraph([counter, condition, *carried, *shared], [condition, *grads])


def _count(limit: Dim | None, starts: bool | None, goes_on: bool | None) -> Dim:
    if starts is False or (limit is not None and at_least(0, limit)):
        return 0
    return maximum(limit, 0) if limit is not None and starts and goes_on else unknown_dim()
