"""The lowest opset of each domain that can express a graph."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from onnx import defs

from interp.formats.source import Source
from interp.ir.graph import Graph, Node, with_subgraphs
from interp.ops.registry import qualified_name
from interp.support.errors import UnsupportedError

from .functions import Call
from .nodes import ExportError
from .schemas import OnnxNode, convert, convert_without_schema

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
    """Return the domain to write. interp's own operators are old meanings of standard ones."""
    return "" if node.op.domain == "interp" else node.op.domain


class OpsetSelector:
    def __init__(self, source: Source) -> None:
        self._source = source

    def convert(self, node: Node, opset: int) -> OnnxNode:
        key = qualified_name(node.op.domain, node.op.name)
        if node.op.domain == _CONTRIB and key in self._source.operator_counts:
            return convert_without_schema(node)
        return convert(node, opset, self._source.opsets.get(domain_in_file(node), 0))

    def should_keep(self, node: Node, opset: int) -> bool:
        """Return whether to keep a node that needs `opset`, rather than expand it."""
        was_in_file = self.convert(node, opset).key in self._source.operator_counts
        return opset <= (PORTABLE if was_in_file else OLDEST)

    def lowest_opset(self, node: Node) -> int:
        """Return the lowest opset that has `node`, or raise the newest one's `ExportError`."""
        *older, newest = versions(domain_in_file(node))
        for opset in older:
            if self._fits(node, opset):
                return opset
        self.convert(node, newest)
        return newest

    def needs_no_later_opsets(self, graph: Graph, other: Graph) -> bool:
        """Return whether any opsets that serve the legalised graph `other` serve `graph` too."""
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
                by_domain.setdefault(node.op.function.rpartition("::")[0], [])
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
            self.convert(node, opset)
        except ExportError:
            return False
        return True
