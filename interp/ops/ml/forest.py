"""Decision trees as flat arrays."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.support.deadline import interruptible
from interp.support.errors import ModelError

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]
"""The aggregations, in the order of TreeEnsemble's codes."""

MODES = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
    "BRANCH_MEMBER": (False, True, False, False),
}
"""For each mode, whether it holds for a feature below, at or above the threshold, or for NaN.

The order is that of TreeEnsemble's codes. A member of a node's set counts as at its threshold.
"""

_BELOW, _AT, _ABOVE, _MISSING = range(4)
_PAIRS_AT_ONCE = 1 << 16
"""The (row, tree) pairs in a block that stays in the cache."""


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees without cycles, in which a link is the index of an inner node, or `~leaf`."""

    roots: Array
    """A link for each tree."""
    features: Array
    thresholds: Array
    links: Array
    """For each node, where to go with a feature below, at or above its threshold, or with NaN."""
    member_starts: Array
    """Offsets: node `i` tests for `members[member_starts[i] : member_starts[i + 1]]`, if any."""
    members: Array
    vote_starts: Array
    """Offsets: leaf `i` casts the votes from `vote_starts[i]` up to `vote_starts[i + 1]`."""
    vote_targets: Array
    vote_weights: Array
    targets: int

    @property
    def width(self) -> int:
        """The number of features that a row must have."""
        return int(self.features.max(initial=-1)) + 1

    def scores(self, x: Array, aggregate: Aggregate) -> Array:
        """Return each row's aggregated votes for each target, in float64. No votes make 0."""
        totals = self.totals(x, aggregate)
        return totals / len(self.roots) if aggregate == "AVERAGE" else totals

    def totals(self, x: Array, aggregate: Aggregate) -> Array:
        """Return the scores before any averaging. A backend may override this loop."""
        step = max(_PAIRS_AT_ONCE // len(self.roots), 1)
        result = np.empty((len(x), self.targets))
        for start in interruptible(range(0, len(x), step)):
            leaves = self.leaves(x[start : start + step].astype(FLOAT64))
            result[start : start + step] = self._aggregate(leaves, aggregate)
        return result

    def leaves(self, x: Array) -> Array:
        """Return the leaf that each row reaches in each tree, descending a level at a time."""
        at = np.tile(self.roots, len(x))
        walking = np.flatnonzero(at >= 0)
        while walking.size:
            nodes = at[walking]
            values = x[walking // len(self.roots), self.features[nodes]]
            thresholds = self.thresholds[nodes]
            outcomes = np.add(values >= thresholds, values > thresholds, dtype=np.int8)
            if self.members.size:
                owners, listed = _ranges(self.member_starts, nodes)
                outcomes[owners] = _BELOW
                outcomes[owners[self.members[listed] == values[owners]]] = _AT
            outcomes[np.isnan(values)] = _MISSING
            at[walking] = reached = self.links[nodes, outcomes]
            walking = walking[reached >= 0]
        return ~at.reshape(len(x), len(self.roots))

    def _aggregate(self, leaves: Array, aggregate: Aggregate) -> Array:
        owners, votes = _ranges(self.vote_starts, leaves.ravel())
        cells = owners // len(self.roots) * self.targets + self.vote_targets[votes]
        shape, weights = (len(leaves), self.targets), self.vote_weights[votes]
        if aggregate in ("SUM", "AVERAGE"):
            return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        extremes = np.zeros(shape[0] * shape[1])
        extremes[cells] = weights
        (np.minimum if aggregate == "MIN" else np.maximum).at(extremes, cells, weights)
        return extremes.reshape(shape)


def link_table(modes: Array, thresholds: Array, nan_is_true: Array, yes: Array, no: Array) -> Array:
    """Build `Forest.links` from each node's mode and its links for a test that holds or fails."""
    _require_acyclic(np.stack([yes, no], axis=1))
    holds = np.array(list(MODES.values()))[modes]
    unordered = np.isnan(thresholds) & (modes != list(MODES).index("BRANCH_MEMBER"))
    holds[unordered] = holds[unordered, _MISSING, None]
    holds[:, _MISSING] |= nan_is_true
    return np.where(holds, yes[:, None], no[:, None])


def csr_offsets(owners: Array, count: int) -> Array:
    """Return the CSR offsets of `count` owners' items, once those are sorted by owner."""
    return np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=count))])


def _ranges(starts: Array, chosen: Array) -> tuple[Array, Array]:
    """Return, for every item of the `chosen` ranges, its range's index in `chosen` and its own."""
    first = starts[chosen]
    counts = starts[chosen + 1] - first
    owners = np.repeat(np.arange(len(chosen)), counts)
    return owners, np.arange(len(owners)) + (first + counts - np.cumsum(counts))[owners]


def _require_acyclic(children: Array) -> None:
    """Check for cycles by Kahn's algorithm: nodes on a cycle never lose all their parents."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    free = np.flatnonzero(parents == 0)
    while free.size:
        below = children[free]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        free = below[parents[below] == 0]
    if parents.any():
        raise ModelError("has a tree with a cycle")
