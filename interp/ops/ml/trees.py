"""The tree ensemble operators, which read their tables into a `Forest`."""

import copy
from typing import Literal, Self, get_args

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType
from interp.ops.ml.base import ABSENT, Labelled, Tabular, Vocabulary, rows_and_columns
from interp.ops.ml.forest import MODES, Aggregate, Forest, csr_offsets, link_table
from interp.ops.ml.scores import PostTransform, binary_scores, transformed
from interp.ops.registry import operator
from interp.ops.rules import require_float
from interp.support.errors import ModelError
from interp.support.properties import cached_property

_MAX_INDEX = 2**31 - 1
"""A bound on features and targets that no real model reaches."""


class TreeOperator(Tabular):
    piecewise_constant = True
    nodes_featureids: Array = ABSENT
    nodes_modes: Array = ABSENT
    nodes_truenodeids: Array = ABSENT
    nodes_falsenodeids: Array = ABSENT
    nodes_missing_value_tracks_true: Array = ABSENT
    nodes_hitrates: Array = ABSENT
    """A hint for speed, which cannot change a result."""

    @cached_property
    def forest(self) -> Forest:
        raise NotImplementedError

    def with_forest(self, forest: Forest) -> Self:
        """Return this operator with another implementation of its forest."""
        clone = copy.copy(self)
        clone.__dict__["forest"] = forest
        return clone

    def check_attributes(self) -> None:
        super().check_attributes()
        trees, targets = self.forest.roots.size, self.forest.targets
        if not trees or not 0 < targets < _MAX_INDEX:
            raise ModelError(f"has {trees} trees and {targets} targets")

    def rows(self, x: TensorType) -> Dim:
        rows, columns = rows_and_columns(x)
        require_at_least(columns, self.forest.width, "the number of features")
        return rows

    def nan_is_true(self, nodes: int) -> Array:
        table = self.table("nodes_missing_value_tracks_true", INT64, 0, nodes)
        return table != 0 if table.size else np.zeros(nodes, bool)


@operator
class TreeEnsemble(TreeOperator):
    """A tree ensemble whose tables list inner nodes and leaves apart."""

    aggregate_function: Literal[0, 1, 2, 3] = 1
    post_transform: Literal[0, 1, 2, 3, 4] = 0
    n_targets: int | None = None
    tree_roots: Array
    nodes_splits: Array
    nodes_trueleafs: Array
    nodes_falseleafs: Array
    membership_values: Array = ABSENT
    leaf_targetids: Array
    leaf_weights: Array

    @cached_property
    def forest(self) -> Forest:
        thresholds = self.table("nodes_splits", FLOAT64)
        weights = self.table("leaf_weights", FLOAT64)
        nodes, leaves = len(thresholds), len(weights)
        modes = self.indices("nodes_modes", nodes, len(MODES))
        yes, no = (self._links(side, nodes, leaves) for side in ("true", "false"))
        targets = self.indices("leaf_targetids", leaves, self.n_targets or _MAX_INDEX)
        owners, members = self._members(modes)
        return Forest(
            roots=self.indices("tree_roots", self.tree_roots.size, nodes),
            features=self.indices("nodes_featureids", nodes, _MAX_INDEX),
            thresholds=thresholds,
            links=link_table(modes, thresholds, self.nan_is_true(nodes), yes, no),
            member_starts=csr_offsets(owners, nodes),
            members=members,
            vote_starts=np.arange(leaves + 1),
            vote_targets=targets,
            vote_weights=weights,
            targets=self.n_targets or int(targets.max(initial=0)) + 1,
        )

    def _links(self, side: str, nodes: int, leaves: int) -> Array:
        is_leaf = self.table(f"nodes_{side}leafs", INT64, nodes) != 0
        ids = self.table(f"nodes_{side}nodeids", INT64, nodes)
        if ((ids < 0) | (ids >= np.where(is_leaf, leaves, nodes))).any():
            raise ModelError(f"has nodes_{side}nodeids that name no node or leaf")
        return np.where(is_leaf, ~ids, ids)

    def _members(self, modes: Array) -> tuple[Array, Array]:
        """Return each member's node, and the members. The NaN that ends a set matches nothing."""
        set_nodes = np.flatnonzero(modes == list(MODES).index("BRANCH_MEMBER"))
        members = self.table("membership_values", FLOAT64)
        ends = np.isnan(members)
        sets = np.cumsum(ends) - ends
        if (count := sets.max(initial=-1) + 1) != len(set_nodes):
            raise ModelError(f"has {count} sets in membership_values for {len(set_nodes)} nodes")
        return set_nodes[sets], members

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return x.with_shape([self.rows(x), self.forest.targets])

    def eval(self, x: Array) -> Array:
        scores = self.forest.scores(np.atleast_2d(x), get_args(Aggregate)[self.aggregate_function])
        return transformed(scores, get_args(PostTransform)[self.post_transform], x.dtype)


_MODE_NAMES = [*(name for name in MODES if name != "BRANCH_MEMBER"), "LEAF"]


class LegacyTrees(TreeOperator):
    """A tree ensemble whose tables identify each node by a tree id and a node id."""

    post_transform: PostTransform = "NONE"
    nodes_treeids: Array = ABSENT
    nodes_nodeids: Array = ABSENT
    nodes_values: Array = ABSENT
    nodes_values_as_tensor: Array = ABSENT
    nodes_hitrates_as_tensor: Array = ABSENT
    base_values: Array = ABSENT
    base_values_as_tensor: Array = ABSENT

    @cached_property
    def base(self) -> Array:
        return self._floats("base_values", 0, 1, self.forest.targets)

    def scores(self, x: Array, aggregate: Aggregate) -> Array:
        scores = self.forest.scores(np.atleast_2d(x), aggregate)
        return scores + self.base if self.base.size else scores

    def read_forest(self, votes: str, targets: int) -> Forest:
        """Build the forest. `votes` is the prefix of the names of the leaves' tables."""
        count = self.nodes_treeids.size
        nodes = Vocabulary(self._node_keys("nodes_treeids", "nodes_nodeids", count))
        if (nodes.find(nodes.keys) != np.arange(count)).any():
            raise ModelError("has two nodes with the same tree id and node id")
        modes = self._modes(count)
        inner = modes != _MODE_NAMES.index("LEAF")
        link = np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))
        yes, no = (
            _find_nodes(nodes, self._node_keys("nodes_treeids", name, count)[inner], name)
            for name in ("nodes_truenodeids", "nodes_falsenodeids")
        )
        thresholds, missing = self._floats("nodes_values", count)[inner], self.nan_is_true(count)
        links = link_table(modes[inner], thresholds, missing[inner], link[yes], link[no])
        features = self.table("nodes_featureids", INT64, count)[inner]
        if ((features < 0) | (features >= _MAX_INDEX)).any():
            raise ModelError("has nodes_featureids that name no feature")
        weights = self._floats(f"{votes}_weights")
        names = self._node_keys(f"{votes}_treeids", f"{votes}_nodeids", len(weights))
        leaves = ~link[_find_nodes(nodes, names, f"{votes}_nodeids")]
        # Some exporters list votes for inner nodes too, where no row ever ends.
        order = np.argsort(leaves, kind="stable")[np.count_nonzero(leaves < 0) :]
        return Forest(
            roots=link[self._roots(np.concatenate([yes, no]))],
            features=features,
            thresholds=thresholds,
            links=links,
            member_starts=np.zeros(len(links) + 1, INT64),
            members=ABSENT,
            vote_starts=csr_offsets(leaves[order], count - len(links)),
            vote_targets=self.indices(f"{votes}_ids", len(weights), targets)[order],
            vote_weights=weights[order],
            targets=targets,
        )

    def _floats(self, name: str, *lengths: int) -> Array:
        """Return a table of floats, or its alternative that can hold doubles."""
        if getattr(self, f"{name}_as_tensor").size:
            if getattr(self, name).size:
                raise ModelError(f"has both {name} and {name}_as_tensor")
            name += "_as_tensor"
        return self.table(name, FLOAT64, *lengths)

    def _node_keys(self, trees: str, nodes: str, count: int) -> Array:
        return (self.indices(trees, count, _MAX_INDEX) << 32) + self.table(nodes, INT64, count)

    def _modes(self, count: int) -> Array:
        names = self.table("nodes_modes", STRING, count)
        modes = Vocabulary(np.array(_MODE_NAMES, STRING)).find(names)
        if (modes < 0).any():
            raise ModelError(f"has the unknown mode {names[modes < 0][0]!r} in nodes_modes")
        return modes

    def _roots(self, children: Array) -> Array:
        """Return the first node of each tree that is no node's child."""
        trees = self.table("nodes_treeids", INT64)
        candidates = np.flatnonzero(np.bincount(children, minlength=len(trees)) == 0)
        return candidates[np.unique(trees[candidates], return_index=True)[1]]


def _find_nodes(nodes: Vocabulary, names: Array, table: str) -> Array:
    positions = nodes.find(names)
    if (positions < 0).any():
        raise ModelError(f"has {table} that name no node")
    return positions


@operator
class TreeEnsembleRegressor(LegacyTrees):
    aggregate_function: Aggregate = "SUM"
    n_targets: int = 1
    target_treeids: Array = ABSENT
    target_nodeids: Array = ABSENT
    target_ids: Array = ABSENT
    target_weights: Array = ABSENT
    target_weights_as_tensor: Array = ABSENT

    @cached_property
    def forest(self) -> Forest:
        return self.read_forest("target", self.n_targets)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(FLOAT32, [self.rows(x), self.n_targets])

    def eval(self, x: Array) -> Array:
        return transformed(self.scores(x, self.aggregate_function), self.post_transform)


@operator
class TreeEnsembleClassifier(LegacyTrees, Labelled):
    """A classifier. With two classes, exporters store votes for one only, which score the second.

    Those add up to its probability if none is negative and the post-transform is NONE or PROBIT,
    and otherwise to a margin.
    """

    classlabels_int64s: Array = ABSENT
    classlabels_strings: Array = ABSENT
    class_treeids: Array = ABSENT
    class_nodeids: Array = ABSENT
    class_ids: Array = ABSENT
    class_weights: Array = ABSENT
    class_weights_as_tensor: Array = ABSENT

    @cached_property
    def forest(self) -> Forest:
        return self.read_forest("class", len(self.labels))

    @cached_property
    def voted_class(self) -> int | None:
        """The one of two classes that has all votes, if one does."""
        voted = np.unique(self.forest.vote_targets)
        return int(voted[0]) if len(self.labels) == 2 and len(voted) == 1 else None

    @cached_property
    def votes_are_probabilities(self) -> bool:
        untransformed = self.post_transform in ("NONE", "PROBIT")
        return untransformed and bool((self.forest.vote_weights >= 0).all())

    def infer(self, x: TensorType) -> list[TensorType]:
        return self.labels_and_scores(self.rows(x), len(self.labels))

    def eval(self, x: Array) -> tuple[Array, Array]:
        scores = self.scores(x, "SUM").astype(FLOAT32)  # Rounding first keeps ties as ties.
        if self.voted_class is None:
            return self.labels[scores.argmax(axis=1)], transformed(scores, self.post_transform)
        pair = binary_scores(scores[:, self.voted_class, None])
        pair[:, 0] += self.votes_are_probabilities
        if self.voted_class == 0 and self.base.size < 2:
            scores = pair
        return self.labels[pair.argmax(axis=1)], transformed(scores, self.post_transform)
