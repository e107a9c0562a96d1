"""A model's own functions, and the operators that it needs."""

from collections import Counter
from collections.abc import Iterable

from interp.ir.errors import ModelError, UnsupportedError
from interp.ops.registry import find_operator

from .nodes import GRADIENT, domain_of, key_of, opset_of, read_opsets, walk
from .proto import pb
from .upgrade import upgrades_for

_MAX_INLINED = 5_000_000
_MAX_DEPTH = 64


def _identity(proto: pb.NodeProto | pb.FunctionProto, name: str) -> tuple[str, str, str]:
    return domain_of(proto), name, proto.overload


class Functions:
    def __init__(self, protos: Iterable[pb.FunctionProto]) -> None:
        self._protos = {_identity(proto, proto.name): proto for proto in protos}
        self._surveys: dict[tuple[str, str, str], tuple[int, Counter[str]]] = {}

    def called_by(self, node: pb.NodeProto) -> pb.FunctionProto | None:
        return self._protos.get(_identity(node, node.op_type)) if self._protos else None

    def require_known(self, nodes: Iterable[pb.NodeProto], opsets: dict[str, int]) -> None:
        """Name all unknown operators at once, before any work is spent on the model."""
        size, unknown = self._survey(nodes, opsets, depth=0)
        if unknown:
            listed = ", ".join(f"{key} ({count}×)" for key, count in sorted(unknown.items()))
            raise UnsupportedError(f"uses operators that interp does not know: {listed}")
        if size > _MAX_INLINED:
            raise ModelError(f"has {size} nodes once its functions are inlined, which is too many")

    def _survey(
        self, nodes: Iterable[pb.NodeProto], opsets: dict[str, int], depth: int
    ) -> tuple[int, Counter[str]]:
        """The number of nodes after inlining, and the unknown operators among them."""
        size, unknown = 0, Counter[str]()
        for node in walk(nodes):
            size += 1
            if function := self.called_by(node):
                if depth == _MAX_DEPTH:
                    raise ModelError(f"has the function {key_of(node)}, whose calls never end")
                identity = _identity(node, node.op_type)
                if identity not in self._surveys:
                    inner = opsets | read_opsets(function.opset_import)
                    self._surveys[identity] = self._survey(function.node, inner, depth + 1)
                size += self._surveys[identity][0]
                unknown += self._surveys[identity][1]
            elif not is_known(key := key_of(node), opset_of(node, opsets)):
                unknown[key] += 1
        return size, unknown


def is_known(key: str, opset: float) -> bool:
    if key.startswith("interp::"):
        return False
    return key in ("Constant", GRADIENT) or bool(find_operator(key) or upgrades_for(key, opset))
