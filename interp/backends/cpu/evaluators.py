"""Definitions whose inner loop runs as a kernel, for operators that are loops by nature."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.objects import address_of
from interp.backends.cpu.kernels.forest import NODE, PAIRS, SCRATCH_BYTES, Voting, forest
from interp.backends.cpu.kernels.grid import ceil_div
from interp.backends.cpu.kernels.suppression import Suppression, suppress
from interp.backends.cpu.kernels.team import STEP_WORDS
from interp.backends.cpu.machine import Machine
from interp.backends.cpu.memory import ALIGNMENT, aligned_bytes, dense_array
from interp.backends.cpu.pool import POOL
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array
from interp.lowering.rules import key_of
from interp.ops.ml.forest import Aggregate, Forest
from interp.ops.ml.trees import Trees
from interp.ops.operator import Operator
from interp.ops.vision.suppression import NonMaxSuppression

_PREFERENCES = {"SUM": 0, "AVERAGE": 0, "MAX": 1, "MIN": -1}
_MIN_TASK_PAIRS = 1 << 10
"""Of a row and a tree. Fewer are not worth another thread's attention."""


def _launch(
    machine: Machine, kernel: Kernel, arguments: tuple[Any, ...], tasks: int, scratch: int
) -> None:
    """Run a kernel that cannot fail, at once, on integers and arrays. It writes only to dense ones.

    The table of this one step is written directly: a `Table` takes longer than a small ensemble.
    """
    held = [dense_array(x) if isinstance(x, np.ndarray) else x for x in arguments]
    words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in held]
    table = np.array([address_of(kernel, machine.target), 0, tasks, *words], INT64)
    start = table.ctypes.data
    table[1] = start + 8 * STEP_WORDS
    threads, pitch = max(min(machine.threads, tasks), 1), ceil_div(scratch, ALIGNMENT) * ALIGNMENT
    memory = aligned_bytes(threads * pitch)
    POOL.run(machine.target, start, 1, threads, (memory.ctypes.data, pitch))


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
        kept, counts = np.empty((images, classes, most), INT64), np.empty((images, classes), INT64)
        inputs = corners.swapaxes(1, 2), scores, eligible, np.array(overlap, FLOAT32)
        arguments = Suppression(kept, counts, *inputs, classes, boxes, most)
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
