"""A model's local functions, and the check that all its operators are known."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from interp.ops.registry import find_operator
from interp.ops.unreadable import is_tolerant
from interp.support.errors import ModelError, UnsupportedError
from interp.support.folding import count_folded
from interp.support.limits import NESTING, NODES

from .nodes import GRADIENT, domain_of, key_of, opset_of, read_opsets
from .proto import pb, text
from .upgrades import upgrades_for

_FunctionId: TypeAlias = tuple[str, str, str]


def _function_id(proto: pb.NodeProto | pb.FunctionProto, name: str) -> _FunctionId:
    return domain_of(proto), name, proto.overload


@dataclass
class _Totals:
    """Counts over some nodes, as they would be with all function calls inlined."""

    nodes: int = 0
    copied: int = 0
    """The bytes of the file that inlining repeats."""
    unknown: Counter[str] = field(default_factory=Counter)
    references: Counter[str] = field(default_factory=Counter)
    """How often each attribute of the enclosing function is read."""

    def add(self, other: "_Totals", times: int = 1) -> None:
        self.nodes += times * other.nodes
        self.copied += times * other.copied
        self.unknown.update(other.unknown)
        self.references.update({name: times * count for name, count in other.references.items()})


class Functions:
    def __init__(self, protos: Iterable[pb.FunctionProto]) -> None:
        self._protos: dict[_FunctionId, pb.FunctionProto] = {}
        for proto in protos:
            if self._protos.setdefault(_function_id(proto, proto.name), proto) != proto:
                raise ModelError(f"defines the function {text(proto.name)} a second time")
        self._totals: dict[_FunctionId, _Totals | None] = {}
        """The totals of each function. None marks one that is being counted."""

    def called_by(self, node: pb.NodeProto) -> pb.FunctionProto | None:
        return self._protos.get(_function_id(node, node.op_type)) if self._protos else None

    def require_known(self, nodes: Iterable[pb.NodeProto], opsets: dict[str, int]) -> None:
        """Check the size limits, and report all unknown operators at once, before reading."""
        found = self._count(nodes, opsets, depth=0)
        NODES.require(found.nodes)
        count_folded(found.copied)
        if found.unknown and not is_tolerant():
            listed = ", ".join(f"{key} ({count}×)" for key, count in sorted(found.unknown.items()))
            raise UnsupportedError(f"uses operators that interp does not know: {listed}")

    def _count(self, nodes: Iterable[pb.NodeProto], opsets: dict[str, int], depth: int) -> _Totals:
        NESTING.require(depth)
        total = _Totals()
        for node in nodes:
            total.nodes += 1
            uses = None
            if function := self.called_by(node):
                body = self._body(function, node, opsets, depth + 1)
                total.add(_Totals(body.nodes, body.copied, body.unknown))
                uses = body.references
            elif not is_known(key := key_of(node), opset_of(node, opsets)):
                total.unknown[key] += 1
            for attribute in node.attribute[:]:
                if uses is not None:
                    total.add(self._argument(attribute, opsets, depth), uses[attribute.name])
                elif attribute.ref_attr_name or attribute.HasField("g"):
                    total.add(self._attribute(attribute, opsets, depth))
        return total

    def _attribute(self, proto: pb.AttributeProto, opsets: dict[str, int], depth: int) -> _Totals:
        if proto.ref_attr_name:
            return _Totals(references=Counter([proto.ref_attr_name]))
        return self._count(proto.g.node, opsets, depth + 1) if proto.HasField("g") else _Totals()

    def _argument(self, proto: pb.AttributeProto, opsets: dict[str, int], depth: int) -> _Totals:
        """Count an attribute of a call, which is copied each time that the function reads it."""
        totals = self._attribute(proto, opsets, depth)
        totals.copied += proto.ByteSize()
        return totals

    def _body(
        self, function: pb.FunctionProto, call: pb.NodeProto, opsets: dict[str, int], depth: int
    ) -> _Totals:
        if (identity := _function_id(function, function.name)) not in self._totals:
            self._totals[identity] = None
            opsets = opsets | read_opsets(function.opset_import)
            body = self._count(function.node, opsets, depth)
            body.copied += function.ByteSize()
            for default in function.attribute_proto:
                body.add(self._argument(default, opsets, depth), body.references[default.name])
            self._totals[identity] = body
        if (totals := self._totals[identity]) is None:
            raise ModelError(f"has the function {key_of(call)}, whose calls never end")
        return totals


def is_known(key: str, opset: float) -> bool:
    if key.startswith("interp::"):
        return False
    return key in ("Constant", GRADIENT) or bool(find_operator(key) or upgrades_for(key, opset))
