"""Tree ensembles, for a block of rows."""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import Address, Int64s, Size, elements, helper, kernel

NODE = np.dtype([("threshold", "f8"), ("feature", "i4"), ("has_members", "i4"), ("links", "i4", 4)])
"""All that a step down a tree reads, in half a cache line."""
_FEATURE, _HAS_MEMBERS, _LINKS = 2, 3, 4
_BELOW, _AT, _MISSING = 0, 1, 3
PAIRS = 512
"""This many pairs of a row and a tree descend together, so that their loads overlap."""
SCRATCH_BYTES = 3 * 8 * PAIRS


class Voting(NamedTuple):
    """The tables are those of a `Forest`. All reals are float64."""

    totals: Address
    """As [rows, targets], and 0 at first."""
    voted: Address
    """A boolean for each total, false at first."""
    x: Address
    rows: Size
    columns: Size
    rows_per_task: Size
    """At most `PAIRS`."""
    preference: Size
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
def forest(v: Voting, task: int, scratch: int) -> int:
    top = task * v.rows_per_task
    bottom = min(top + v.rows_per_task, v.rows)
    at, rows = elements(scratch, np.int64), elements(scratch + 8 * PAIRS, np.int64)
    tree = 0
    while tree < v.trees:
        pairs = 0
        while tree < v.trees and pairs + bottom - top <= PAIRS:
            for row in range(top, bottom):
                at[pairs], rows[pairs] = v.roots[tree], row
                pairs += 1
            tree += 1
        _descend(v, at, rows, pairs, elements(scratch + 16 * PAIRS, np.int64))
        for pair in range(pairs):
            _vote(v, ~at[pair], rows[pair])
    return 0


@helper
def _descend(v: Voting, at: Int64s, rows: Int64s, pairs: int, walking: Int64s) -> None:
    """Take each link in `at` down to a leaf, a level at a time, with no branch on a test."""
    x, count = elements(v.x, np.float64), pairs
    for pair in range(pairs):
        walking[pair] = pair
    while count:
        level, count = count, 0
        for i in range(level):
            pair = walking[i]
            walking[count] = pair
            count += at[pair] >= 0
        for i in range(count):
            pair = walking[i]
            address = v.nodes + 32 * at[pair]
            node, threshold = elements(address, np.int32), elements(address, np.float64)[0]
            value = x[rows[pair] * v.columns + node[_FEATURE]]
            outcome = int(value >= threshold) + int(value > threshold)
            if node[_HAS_MEMBERS]:
                outcome = _membership(v, at[pair], value)
            at[pair] = node[_LINKS + (outcome | _MISSING * (value != value))]


@helper
def _membership(v: Voting, node: int, value: float) -> int:
    members = elements(v.members, np.float64)
    for i in range(v.member_starts[node], v.member_starts[node + 1]):
        if members[i] == value:
            return _AT
    return _BELOW


@helper
def _vote(v: Voting, leaf: int, row: int) -> None:
    totals, voted = elements(v.totals, np.float64), elements(v.voted, np.uint8)
    weights = elements(v.vote_weights, np.float64)
    for vote in range(v.vote_starts[leaf], v.vote_starts[leaf + 1]):
        cell, weight = row * v.targets + v.vote_targets[vote], weights[vote]
        if v.preference == 0:
            totals[cell] += weight
        elif not voted[cell] or v.preference * (weight - totals[cell]) > 0 or weight != weight:
            totals[cell], voted[cell] = weight, 1
