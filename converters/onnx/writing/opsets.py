"""The lowest opset of each domain that can express a graph."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from onnx import defs

from interp.formats.source import Source
from interp.ir.graph import Graph, Node, with_subgraphs
from interp.ops.registry import qualified_name
from interp.support.errors import UnsupportedError

from .draft import Unfit
from .functions import Call
from .schemas import Spelling, spell, spell_as_given

OLDEST = 18
PORTABLE = 28
"""The newest opset that ONNX Runtime accepts."""
_CONTRIB = "com.microsoft"


@cache
def versions(domain: str) -> range:
    if not domain:
        return range(OLDEST, defs.onnx_opset_version() + 1)
    return range(1, defs.C.schema_version_map().get(domain, (1, 1))[1] + 1)


def domain_in_file(node: Node) -> str:
    """Some of interp's own operators are old meanings of standard ones."""
    return "" if node.op.domain == "interp" else node.op.domain


class Speller:
    """Spells the nodes of one model."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def spell(self, node: Node, opset: int) -> Spelling:
        key = qualified_name(node.op.domain, node.op.name)
        if node.op.domain == _CONTRIB and key in self._source.operator_counts:
            return spell_as_given(node)
        return spell(node, opset, self._source.opsets.get(domain_in_file(node), 0))

    def is_worth(self, node: Node, opset: int) -> bool:
        """Whether to keep a node that needs `opset`, in preference to its expansion."""
        was_in_file = self.spell(node, opset).key in self._source.operator_counts
        return opset <= (PORTABLE if was_in_file else OLDEST)

    def lowest_opset(self, node: Node) -> int:
        """If there is none, `Unfit` gives the reason of the newest."""
        *older, newest = versions(domain_in_file(node))
        for opset in older:
            if self._fits(node, opset):
                return opset
        self.spell(node, newest)
        return newest

    def needs_no_more(self, graph: Graph, other: Graph) -> bool:
        """Tell whether any opsets that serve the lowered graph `other` are late enough for this."""
        needed, served = self._lowest_opsets(graph), self._lowest_opsets(other)
        return all(opset <= served.get(domain, 0) for domain, opset in needed.items())

    def _lowest_opsets(self, graph: Graph) -> dict[str, int]:
        opsets = {"": OLDEST}
        for node in (node for each in with_subgraphs(graph) for node in each.nodes):
            if not isinstance(node.op, Call):
                domain = domain_in_file(node)
                opsets[domain] = max(opsets.get(domain, 0), self.lowest_opset(node))
        return opsets

    def choose_opsets(self, nodes: Iterable[Node]) -> dict[str, int]:
        by_domain: defaultdict[str, list[Node]] = defaultdict(list, {"": []})
        for node in nodes:
            if isinstance(node.op, Call):
                by_domain.setdefault(node.op.function_domain, [])
            else:
                by_domain[domain_in_file(node)].append(node)
        return {domain: self._shared_opset(domain, found) for domain, found in by_domain.items()}

    def _shared_opset(self, domain: str, nodes: list[Node]) -> int:
        for opset in versions(domain):
            if all(self._fits(node, opset) for node in nodes):
                return opset
        newest = max(nodes, key=self.lowest_opset)
        opset = self.lowest_opset(newest)
        dropped = ", ".join(node.label for node in nodes if not self._fits(node, opset))
        raise UnsupportedError(
            f"cannot be written as ONNX: {newest.label} needs opset {opset}, which lacks {dropped}"
        )

    def _fits(self, node: Node, opset: int) -> bool:
        try:
            self.spell(node, opset)
        except Unfit:
            return False
        return True
