"""TreeEnsemble and its classifier and regressor: their definition, with the loop as a kernel."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, elements, helper, kernel
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.launch.native_run import Workers
from interp.ir.dtypes import BOOL, FLOAT64, INT64, Array
from interp.ops.ml.forest import Aggregate, Forest
from interp.ops.ml.trees import TreeOperator
from interp.support.properties import cached_property

_NODE = np.dtype([("threshold", "f8"), ("feature", "i4"), ("has_set", "i4"), ("links", "i4", 4)])
"""An inner node: all that a step down a tree reads, in half a cache line."""
_FEATURE, _HAS_SET, _LINKS = 2, 3, 4
_BELOW, _AT, _MISSING = 0, 1, 3
_AGGREGATES = {"SUM": 0, "AVERAGE": 0, "MAX": 1, "MIN": -1}
_PAIRS = 512
"""The number of (row, tree) pairs that descend together, so that their loads overlap."""
_MIN_TASK_PAIRS = 1 << 10


def native_ensemble(op: TreeOperator, workers: Workers) -> TreeOperator:
    tables = {field.name: getattr(op.forest, field.name) for field in fields(Forest)}
    return op.with_forest(_NativeForest(**tables, workers=workers))


@dataclass(frozen=True, eq=False)
class _NativeForest(Forest):
    workers: Workers

    @cached_property
    def _tables(self) -> tuple[Any, ...]:
        """The kernel's arguments that do not depend on the input."""
        nodes = aligned_bytes(len(self.features) * _NODE.itemsize).view(_NODE)
        nodes["threshold"], nodes["feature"] = self.thresholds, self.features
        nodes["has_set"], nodes["links"] = np.diff(self.member_starts) > 0, self.links
        integers = self.roots, self.member_starts, self.vote_starts, self.vote_targets
        roots, member_starts, *votes = (np.asarray(table, INT64) for table in integers)
        members, weights = (np.asarray(x, FLOAT64) for x in (self.members, self.vote_weights))
        return nodes, roots, len(roots), member_starts, members, *votes, weights, self.targets

    def totals(self, x: Array, aggregate: Aggregate) -> Array:
        rows, columns = x.shape
        totals, voted = (np.zeros((rows, self.targets), dtype) for dtype in (FLOAT64, BOOL))
        per_thread = ceil_div(rows, self.workers.target.threads)
        per_task = min(max(per_thread, ceil_div(_MIN_TASK_PAIRS, len(self.roots))), _PAIRS)
        inputs = np.asarray(x, FLOAT64), rows, columns, per_task, _AGGREGATES[aggregate]
        arguments = ForestArguments(totals, voted, *inputs, *self._tables)
        self.workers.launch(forest, arguments, ceil_div(rows, per_task), scratch=3 * 8 * _PAIRS)
        return totals


class ForestArguments(NamedTuple):
    """The tables are those of a `Forest`, and all floats are float64."""

    totals: Address
    """The result, as [rows, targets], which starts as zeros."""
    voted: Address
    """A boolean for each total, which starts as false."""
    x: Address
    rows: Size
    columns: Size
    rows_per_task: Size
    aggregate: Size
    """0 to add votes up, 1 to keep the greatest, and -1 the least."""
    nodes: Address
    roots: Int64s
    trees: Size
    member_starts: Int64s
    members: Address
    vote_starts: Int64s
    vote_targets: Int64s
    vote_weights: Address
    targets: Size


@kernel
def forest(a: ForestArguments, task: int, scratch: int) -> int:
    """Aggregate the votes of all trees for a block of rows."""
    top = task * a.rows_per_task
    bottom = min(top + a.rows_per_task, a.rows)
    links, rows = elements(scratch, np.int64), elements(scratch + 8 * _PAIRS, np.int64)
    tree = 0
    while tree < a.trees:
        pairs = 0
        while tree < a.trees and pairs + bottom - top <= _PAIRS:
            for row in range(top, bottom):
                links[pairs], rows[pairs] = a.roots[tree], row
                pairs += 1
            tree += 1
        _descend(a, links, rows, pairs, elements(scratch + 16 * _PAIRS, np.int64))
        for pair in range(pairs):
            _vote(a, ~links[pair], rows[pair])
    return 0


@helper
def _descend(a: ForestArguments, links: Int64s, rows: Int64s, pairs: int, active: Int64s) -> None:
    """Follow each of `links` down to a leaf, a level at a time, with no branch on a test."""
    x, count = elements(a.x, np.float64), pairs
    for pair in range(pairs):
        active[pair] = pair
    while count:
        level, count = count, 0
        for i in range(level):
            pair = active[i]
            active[count] = pair
            count += links[pair] >= 0
        for i in range(count):
            pair = active[i]
            address = a.nodes + 32 * links[pair]
            node, threshold = elements(address, np.int32), elements(address, np.float64)[0]
            value = x[rows[pair] * a.columns + node[_FEATURE]]
            outcome = int(value >= threshold) + int(value > threshold)
            if node[_HAS_SET]:
                outcome = _membership(a, links[pair], value)
            links[pair] = node[_LINKS + (outcome | _MISSING * (value != value))]


@helper
def _membership(a: ForestArguments, node: int, value: float) -> int:
    members = elements(a.members, np.float64)
    for i in range(a.member_starts[node], a.member_starts[node + 1]):
        if members[i] == value:
            return _AT
    return _BELOW


@helper
def _vote(a: ForestArguments, leaf: int, row: int) -> None:
    totals, voted = elements(a.totals, np.float64), elements(a.voted, np.uint8)
    weights = elements(a.vote_weights, np.float64)
    for vote in range(a.vote_starts[leaf], a.vote_starts[leaf + 1]):
        cell, weight = row * a.targets + a.vote_targets[vote], weights[vote]
        if a.aggregate == 0:
            totals[cell] += weight
        elif not voted[cell] or a.aggregate * (weight - totals[cell]) > 0 or weight != weight:
            totals[cell], voted[cell] = weight, 1
