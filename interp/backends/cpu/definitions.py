"""Definitions whose inner loop runs as a kernel, for operators that are loops by nature."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.launch.native_run import Workers
from interp.backends.cpu.memory import dense_array
from interp.backends.cpu.trees.kernel import NODE, PAIRS, SCRATCH_BYTES, Voting, forest
from interp.backends.cpu.vision.suppression_kernel import FINISHED, UNSTARTED, Suppression, suppress
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array
from interp.ops.ml.forest import Aggregate, Forest
from interp.ops.ml.trees import TreeOperator
from interp.ops.operator import Operator
from interp.ops.vision.nms import NonMaxSuppression
from interp.program.rules import key_of
from interp.support.properties import cached_property

_PREFERENCES = {"SUM": 0, "AVERAGE": 0, "MAX": 1, "MIN": -1}
_MIN_TASK_PAIRS = 1 << 10
"""Of a row and a tree. Fewer are not worth another thread's attention."""


class _NativeSuppression(NonMaxSuppression):
    name = NonMaxSuppression.name

    workers: Workers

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
            self.workers.launch(suppress, arguments, counts.size, scratch=8 * boxes)
        image, kind, rank = np.nonzero(np.arange(counts.max(initial=0)) < counts[..., None])
        return np.stack([image, kind, kept[image, kind, rank]], axis=1)


@dataclass(frozen=True, eq=False)
class _NativeForest(Forest):
    workers: Workers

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
        fair_share = ceil_div(rows, self.workers.target.threads)
        per_task = min(max(fair_share, ceil_div(_MIN_TASK_PAIRS, len(self.roots))), PAIRS)
        task = np.asarray(x, FLOAT64), rows, columns, per_task, _PREFERENCES[aggregate]
        arguments = Voting(totals, voted, *task, *self._tables)
        self.workers.launch(forest, arguments, ceil_div(rows, per_task), SCRATCH_BYTES)
        return totals


def _suppression(op: NonMaxSuppression, workers: Workers) -> Operator:
    return _NativeSuppression(**op.set_attributes(), workers=workers)


def _trees(op: TreeOperator, workers: Workers) -> Operator:
    tables = {field.name: getattr(op.forest, field.name) for field in fields(Forest)}
    return op.with_forest(_NativeForest(**tables, workers=workers))


ACCELERATORS: dict[str, Callable[[Any, Workers], Operator]] = {
    "NonMaxSuppression": _suppression,
    "ai.onnx.ml::TreeEnsemble": _trees,
    "ai.onnx.ml::TreeEnsembleClassifier": _trees,
    "ai.onnx.ml::TreeEnsembleRegressor": _trees,
}


def accelerated(op: Operator, workers: Workers) -> Operator:
    accelerator = ACCELERATORS.get(key_of(op))
    return accelerator(op, workers) if accelerator else op
