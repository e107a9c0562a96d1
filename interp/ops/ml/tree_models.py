"""The tree classifier and regressor, whose tables name each node by a tree id and a node id."""

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array
from interp.ir.types import TensorType
from interp.ops.ml.base import ABSENT
from interp.ops.ml.forest import MODES, Aggregate, Forest, link_table, starts_of
from interp.ops.ml.scores import PostTransform, both_sides, transformed
from interp.ops.ml.trees import MAX_INDEX, Trees
from interp.ops.ml.vocabulary import Vocabulary
from interp.ops.registry import operator
from interp.support.errors import ModelError
from interp.support.properties import cached_property

_MODE_NAMES = [*(name for name in MODES if name != "BRANCH_MEMBER"), "LEAF"]


class NamedTrees(Trees):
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
        return self._reals("base_values", 0, 1, self.forest.targets)

    def scores(self, x: Array, aggregate: Aggregate) -> Array:
        scores = self.forest.scores(np.atleast_2d(x), aggregate)
        return scores + self.base if self.base.size else scores

    def read_forest(self, votes: str, targets: int) -> Forest:
        """`votes` is how the names of the leaves' tables begin."""
        count = self.nodes_treeids.size
        nodes = Vocabulary(self._names("nodes_treeids", "nodes_nodeids", count))
        if (nodes.find(nodes.keys) != np.arange(count)).any():
            raise ModelError("has two nodes with the same tree id and node id")
        modes = self._modes(count)
        inner = modes != _MODE_NAMES.index("LEAF")
        link = np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))
        yes, no = (
            _found(nodes, self._names("nodes_treeids", name, count)[inner], name)
            for name in ("nodes_truenodeids", "nodes_falsenodeids")
        )
        thresholds, missing = self._reals("nodes_values", count)[inner], self.missing_holds(count)
        links = link_table(modes[inner], thresholds, missing[inner], link[yes], link[no])
        features = self.table("nodes_featureids", INT64, count)[inner]
        if ((features < 0) | (features >= MAX_INDEX)).any():
            raise ModelError("has nodes_featureids that name no feature")
        weights = self._reals(f"{votes}_weights")
        names = self._names(f"{votes}_treeids", f"{votes}_nodeids", len(weights))
        leaves = ~link[_found(nodes, names, f"{votes}_nodeids")]
        # Some exporters list votes for inner nodes too, where no row ever ends.
        order = np.argsort(leaves, kind="stable")[np.count_nonzero(leaves < 0) :]
        return Forest(
            roots=link[self._roots(np.concatenate([yes, no]))],
            features=features,
            thresholds=thresholds,
            links=links,
            member_starts=np.zeros(len(links) + 1, INT64),
            members=ABSENT,
            vote_starts=starts_of(leaves[order], count - len(links)),
            vote_targets=self.indices(f"{votes}_ids", len(weights), targets)[order],
            vote_weights=weights[order],
            targets=targets,
        )

    def _reals(self, name: str, *lengths: int) -> Array:
        """A table of floats, or its alternative that can hold doubles."""
        if getattr(self, f"{name}_as_tensor").size:
            if getattr(self, name).size:
                raise ModelError(f"has both {name} and {name}_as_tensor")
            name += "_as_tensor"
        return self.table(name, FLOAT64, *lengths)

    def _names(self, trees: str, nodes: str, count: int) -> Array:
        """One number for each pair of a tree id and a node id."""
        return (self.indices(trees, count, MAX_INDEX) << 32) + self.table(nodes, INT64, count)

    def _modes(self, count: int) -> Array:
        names = self.table("nodes_modes", STRING, count)
        modes = Vocabulary(np.array(_MODE_NAMES, STRING)).find(names)
        if (modes < 0).any():
            raise ModelError(f"has the unknown mode {names[modes < 0][0]!r} in nodes_modes")
        return modes

    def _roots(self, children: Array) -> Array:
        """The first node of each tree that is no node's child."""
        trees = self.table("nodes_treeids", INT64)
        candidates = np.flatnonzero(np.bincount(children, minlength=len(trees)) == 0)
        return candidates[np.unique(trees[candidates], return_index=True)[1]]


def _found(nodes: Vocabulary, names: Array, table: str) -> Array:
    positions = nodes.find(names)
    if (positions < 0).any():
        raise ModelError(f"has {table} that name no node")
    return positions


@operator
class TreeEnsembleRegressor(NamedTrees):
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
class TreeEnsembleClassifier(NamedTrees):
    """Of two classes, exporters store votes for one only, and they speak for the second.

    They add up to its probability if none is negative and no transform makes one of them, and
    otherwise to a margin.
    """

    classlabels_int64s: Array = ABSENT
    classlabels_strings: Array = ABSENT
    class_treeids: Array = ABSENT
    class_nodeids: Array = ABSENT
    class_ids: Array = ABSENT
    class_weights: Array = ABSENT
    class_weights_as_tensor: Array = ABSENT

    @cached_property
    def labels(self) -> Array:
        return self.one_of("classlabels_int64s", "classlabels_strings")

    @cached_property
    def forest(self) -> Forest:
        return self.read_forest("class", len(self.labels))

    @cached_property
    def lone_class(self) -> int | None:
        """The one of two classes that has all votes."""
        voted = np.unique(self.forest.vote_targets)
        return int(voted[0]) if len(self.labels) == 2 and len(voted) == 1 else None

    @cached_property
    def votes_are_probabilities(self) -> bool:
        untransformed = self.post_transform in ("NONE", "PROBIT")
        return untransformed and bool((self.forest.vote_weights >= 0).all())

    def infer(self, x: TensorType) -> list[TensorType]:
        rows = self.rows(x)
        return [
            TensorType(self.labels.dtype, [rows]),
            TensorType(FLOAT32, [rows, len(self.labels)]),
        ]

    def eval(self, x: Array) -> tuple[Array, Array]:
        return self.decide(self.scores(x, "SUM"))

    def decide(self, scores: Array) -> tuple[Array, Array]:
        """The labels and the final scores. Sums are rounded first, so that ties stay ties."""
        scores = scores.astype(FLOAT32)
        if self.lone_class is None:
            return self.labels[scores.argmax(axis=1)], transformed(scores, self.post_transform)
        pair = both_sides(scores[:, self.lone_class, None])
        pair[:, 0] += self.votes_are_probabilities
        if self.lone_class == 0 and self.base.size < 2:
            scores = pair
        return self.labels[pair.argmax(axis=1)], transformed(scores, self.post_transform)
