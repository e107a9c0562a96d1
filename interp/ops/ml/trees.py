"""TreeEnsemble, whose tables list inner nodes and leaves apart."""

import copy
from typing import Literal, Self, get_args

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT64, INT64, Array
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType
from interp.ops.ml.base import ABSENT, Tabular, rows_and_columns
from interp.ops.ml.forest import MODES, Aggregate, Forest, link_table, starts_of
from interp.ops.ml.scores import PostTransform, transformed
from interp.ops.registry import operator
from interp.ops.rules import require_float
from interp.support.errors import ModelError
from interp.support.properties import cached_property

MAX_INDEX = 2**31 - 1
"""No real model has this many features or targets."""


class Trees(Tabular):
    """What all operators that evaluate a `Forest` share."""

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
        """This operator, on another implementation of its forest."""
        twin = copy.copy(self)
        twin.__dict__["forest"] = forest
        return twin

    def check_attributes(self) -> None:
        super().check_attributes()
        if not self.forest.roots.size or not 0 < self.forest.targets < MAX_INDEX:
            raise ModelError(
                f"has {self.forest.roots.size} trees and {self.forest.targets} targets"
            )

    def rows(self, x: TensorType) -> Dim:
        rows, columns = rows_and_columns(x)
        require_at_least(columns, self.forest.width, "the number of features")
        return rows

    def missing_holds(self, nodes: int) -> Array:
        table = self.table("nodes_missing_value_tracks_true", INT64, 0, nodes)
        return table != 0 if table.size else np.zeros(nodes, bool)


@operator
class TreeEnsemble(Trees):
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
        thresholds, weights = (
            self.table("nodes_splits", FLOAT64),
            self.table("leaf_weights", FLOAT64),
        )
        nodes, leaves = len(thresholds), len(weights)
        modes = self.indices("nodes_modes", nodes, len(MODES))
        yes, no = (self._links(side, nodes, leaves) for side in ("true", "false"))
        targets = self.indices("leaf_targetids", leaves, self.n_targets or MAX_INDEX)
        owners, members = self._members(modes)
        return Forest(
            roots=self.indices("tree_roots", self.tree_roots.size, nodes),
            features=self.indices("nodes_featureids", nodes, MAX_INDEX),
            thresholds=thresholds,
            links=link_table(modes, thresholds, self.missing_holds(nodes), yes, no),
            member_starts=starts_of(owners, nodes),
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
        """The node of each member, and the members. The NaN that ends a set matches nothing."""
        testers = np.flatnonzero(modes == list(MODES).index("BRANCH_MEMBER"))
        members = self.table("membership_values", FLOAT64)
        ends = np.isnan(members)
        sets = np.cumsum(ends) - ends
        if (count := sets.max(initial=-1) + 1) != len(testers):
            raise ModelError(f"has {count} sets in membership_values for {len(testers)} nodes")
        return testers[sets], members

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return x.with_shape([self.rows(x), self.forest.targets])

    def eval(self, x: Array) -> Array:
        scores = self.forest.scores(np.atleast_2d(x), get_args(Aggregate)[self.aggregate_function])
        return transformed(scores, get_args(PostTransform)[self.post_transform], x.dtype)
