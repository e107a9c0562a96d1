"""Apply rewrites to a typed graph, in one walk over its nodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from interp.ir.dtypes import dtype_name
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor
from interp.passes.editing import Replacements, has_same_type, labels_of
from interp.passes.fusion.patterns import Match, matches
from interp.passes.fusion.rewrite import ENLARGED, SENSITIVE, Declined, Rewrite
from interp.passes.log import record_fusion
from interp.passes.sensitivity import with_sources

_MAX_ORIGINS = 256
"""The most labels of a node. A chain that merges link by link would copy them in quadratic time."""


def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite], sensitive: Iterable[Value]) -> Graph:
    """Replace each value by the result of the first rewrite that matches and does not decline.

    Nodes are visited in running order, and so are the nodes that a rewrite makes. A rewrite can
    therefore build on the work of others, and must never undo it.
    """
    rewriter = _Rewriter(graph, rewrites, with_sources(graph, sensitive))
    for node in graph.nodes:
        rewriter.visit(node)
    return rewriter.replaced.rebuild(graph)


class _Rewriter:
    def __init__(self, graph: Graph, rewrites: Sequence[Rewrite], sensitive: set[Value]) -> None:
        self._rewrites, self._sensitive = rewrites, sensitive
        self._by_root: dict[type[Operator], list[Rewrite]] = {}
        self._uses = Counter(chain.from_iterable(node.operands for node in graph.nodes))
        self._uses.update(graph.outputs)
        self.replaced = Replacements()

    def visit(self, node: Node) -> None:
        self.replaced.update_inputs(node)
        if (root := type(node.op)) not in self._by_root:
            self._by_root[root] = [r for r in self._rewrites if issubclass(root, r.pattern.roots)]
        for rewrite in self._by_root[root]:
            for match in matches(rewrite.pattern, node.outputs[0]):
                try:
                    new = self._build(rewrite, match)
                except Declined as reason:
                    record_fusion(rewrite.name, match.nodes, str(reason))
                else:
                    record_fusion(rewrite.name, match.nodes)
                    self._replace(match, new.value)
                    return

    def _build(self, rewrite: Rewrite, match: Match) -> Tensor:
        """Return the replacement after the shared checks, or raise `Declined`."""
        old = match[rewrite.pattern]
        if rewrite.dtypes is not None and dtype_name(old.dtype) not in rewrite.dtypes:
            raise Declined(f"it is only for {', '.join(rewrite.dtypes)}")
        if rewrite.dtypes is not None and old.value in self._sensitive:
            raise Declined(SENSITIVE)
        uses_inside = Counter(value for node in match.nodes for value in node.operands)
        for node in match.nodes[:-1]:
            if self._uses[node.outputs[0]] != uses_inside[node.outputs[0]]:
                raise Declined(f"the result of {node.labels[-1]} is also needed elsewhere")
        if (new := rewrite.build(match)) is None:
            raise Declined("the constants, axes or shapes are not those that it needs")
        if not has_same_type(new, old):
            raise Declined(ENLARGED)
        return new

    def _replace(self, match: Match, new: Value) -> None:
        root, origins = match.nodes[-1], labels_of(match.nodes)
        if len(origins) > _MAX_ORIGINS:
            origins = (*origins[: _MAX_ORIGINS - 1], origins[-1])
        added = nodes_behind([new], self._uses)
        for node in added:
            node.origins = origins
            self._uses.update(node.operands)
        if root.outputs[0] in self._sensitive:
            self._sensitive.update([new, *(value for node in added for value in node.outputs)])
        self.replaced[root.outputs[0]] = new
        self._uses[new] += self._uses.pop(root.outputs[0])
        self._release(root)
        for node in added:
            self.visit(node)

    def _release(self, node: Node) -> None:
        """Uncount the reads of a dead node, and in turn those of the nodes that die with it."""
        for value in node.operands:
            self._uses[value] -= 1
            if value.producer and not any(self._uses[each] for each in value.producer.outputs):
                self._release(value.producer)
