"""Definitions whose inner loop runs as a kernel, for operators that are loops by nature."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.objects import address_of
from interp.backends.cpu.kernels.forest import NODE, PAIRS, SCRATCH_BYTES, Voting, forest
from interp.backends.cpu.kernels.grid import ceil_div
from interp.backends.cpu.kernels.suppression import FINISHED, UNSTARTED, Suppression, suppress
from interp.backends.cpu.kernels.team import ARGUMENTS, HEAD_WORDS, STEP_WORDS
from interp.backends.cpu.running.dispatch import Dispatch
from interp.backends.cpu.running.machine import Machine
from interp.backends.cpu.running.memory import aligned_bytes, dense_array
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array
from interp.lowering.rules import key_of
from interp.ops.ml.forest import Aggregate, Forest
from interp.ops.ml.trees import Trees
from interp.ops.operator import Operator
from interp.ops.vision.suppression import NonMaxSuppression
from interp.support.properties import cached_property

_PREFERENCES = {"SUM": 0, "AVERAGE": 0, "MAX": 1, "MIN": -1}
_MIN_TASK_PAIRS = 1 << 10
"""Of a row and a tree. Fewer are not worth another thread's attention."""


def _launch(
    machine: Machine, kernel: Kernel, arguments: tuple[Any, ...], tasks: int, scratch: int
) -> None:
    """Run a kernel that cannot fail, at once, on integers and arrays. It writes only to dense ones.

    The table of this one step is written directly: a `Table` takes longer than a small ensemble.
    """
    first, threads = HEAD_WORDS + STEP_WORDS, max(min(machine.threads, tasks), 1)
    blocks = np.array([8 * (first + len(arguments)), *[scratch] * threads], INT64)
    layout = machine.lay_out(blocks, np.arange(len(blocks)))
    step = address_of(kernel, machine.target), layout.offsets[0] + 8 * first, tasks, 0, 0
    arrays = {first + i: x for i, x in enumerate(arguments) if isinstance(x, np.ndarray)}
    own = [0 if isinstance(x, np.ndarray) else x for x in arguments]
    words = np.array([*[0] * HEAD_WORDS, *step, *own], INT64)
    in_arena = np.array([HEAD_WORDS + ARGUMENTS], INT64)
    in_arrays = np.array([(position, i) for i, position in enumerate(arrays)], INT64)
    dispatch = Dispatch(machine.target, threads, layout, 1, words, in_arena, in_arrays, len(arrays))
    arena = machine.borrow_arena(layout)
    try:
        dispatch(arena, [dense_array(x) for x in arrays.values()])
    finally:
        machine.return_arena(arena)


class _NativeSuppression(NonMaxSuppression):
    name = NonMaxSuppression.name

    machine: Machine

    def select(
        self, corners: Array, scores: Array, eligible: Array, most: int, overlap: float
    ) -> Array:
        if (corners.dtype, scores.dtype) != (FLOAT32, FLOAT32):
            return super().select(corners, scores, eligible, most, overlap)
        images, classes, boxes = scores.shape
        most = min(max(most, 0), boxes)
        kept = np.empty((images, classes, most), INT64)
        counts, latest = np.zeros((images, classes), INT64), np.full(images * classes, UNSTARTED)
        inputs = dense_array(corners.swapaxes(1, 2)), scores, eligible, np.array(overlap, FLOAT32)
        arguments = Suppression(kept, counts, latest, *inputs, classes, boxes, most)
        while (latest != FINISHED).any():
            _launch(self.machine, suppress, arguments, counts.size, scratch=8 * boxes)
        image, kind, rank = np.nonzero(np.arange(counts.max(initial=0)) < counts[..., None])
        return np.stack([image, kind, kept[image, kind, rank]], axis=1)


@dataclass(frozen=True, eq=False)
class _NativeForest(Forest):
    machine: Machine

    @cached_property
    def _tables(self) -> tuple[Any, ...]:
        """The fields of `Voting` that do not depend on the input."""
        nodes = aligned_bytes(len(self.features) * NODE.itemsize).view(NODE)
        nodes["threshold"], nodes["feature"] = self.thresholds, self.features
        nodes["has_members"], nodes["links"] = np.diff(self.member_starts) > 0, self.links
        integers = self.roots, self.member_starts, self.vote_starts, self.vote_targets
        roots, member_starts, *votes = (np.asarray(table, INT64) for table in integers)
        members, weights = (np.asarray(x, FLOAT64) for x in (self.members, self.vote_weights))
        return nodes, roots, len(roots), member_starts, members, *votes, weights, self.targets

    def totals(self, x: Array, aggregate: Aggregate) -> Array:
        rows, columns = x.shape
        totals, voted = (np.zeros((rows, self.targets), dtype) for dtype in (FLOAT64, BOOL))
        fair_share = ceil_div(rows, self.machine.threads)
        per_task = min(max(fair_share, ceil_div(_MIN_TASK_PAIRS, len(self.roots))), PAIRS)
        task = np.asarray(x, FLOAT64), rows, columns, per_task, _PREFERENCES[aggregate]
        arguments = Voting(totals, voted, *task, *self._tables)
        _launch(self.machine, forest, arguments, ceil_div(rows, per_task), SCRATCH_BYTES)
        return totals


def _suppression(op: NonMaxSuppression, machine: Machine) -> Operator:
    return _NativeSuppression(**op.set_attributes(), machine=machine)


def _trees(op: Trees, machine: Machine) -> Operator:
    tables = {field.name: getattr(op.forest, field.name) for field in fields(Forest)}
    return op.with_forest(_NativeForest(**tables, machine=machine))


EVALUATORS: dict[str, Callable[[Any, Machine], Operator]] = {
    "NonMaxSuppression": _suppression,
    "ai.onnx.ml::TreeEnsemble": _trees,
    "ai.onnx.ml::TreeEnsembleClassifier": _trees,
    "ai.onnx.ml::TreeEnsembleRegressor": _trees,
}


def accelerated(op: Operator, machine: Machine) -> Operator:
    evaluator = EVALUATORS.get(key_of(op))
    return evaluator(op, machine) if evaluator else op
