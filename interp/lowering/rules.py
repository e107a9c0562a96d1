"""Tables of rules: for each operator that has a native form, when it applies and what it is."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from interp.ir.dtypes import FLOAT32, STRING
from interp.ir.graph import Node, Value
from interp.ir.guards import assume_at_least, assume_equal
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import qualified_name
from interp.support.properties import cached_property

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    kind: Literal["plain", "elementwise", "anchor"]
    """What `lower` takes and gives.

    plain: `(build, node)`, and the view of the result, or with `several_outputs` a list of all.
    elementwise: `(build, node, *expressions)`, and an expression.
    anchor: `(build, node, finish)`, and the view of `finish(expression of the result)`.
    """
    lower: Callable[..., Any]
    accepts: Callable[[Node], bool]
    takes_empty: bool
    several_outputs: bool

    def serves(self, node: Node) -> bool:
        if len(node.outputs) != 1 and not self.several_outputs:
            return False
        filled = node.outputs if self.takes_empty else (*node.operands, *node.outputs)
        return all(map(has_elements, filled)) and self.accepts(node)


class Rules:
    """An operator may have several rules. The first that accepts a node lowers it."""

    def __init__(self, package: str | None = None, base: "Rules | None" = None) -> None:
        """The modules of `package` fill the table on first use. `base`'s rules come first."""
        self._package, self._base = package, base
        self._own: dict[str, list[Rule]] = {}

    def rule(
        self,
        *operators: str,
        kind: Literal["plain", "elementwise", "anchor"] = "plain",
        accepts: Callable[[Node], bool] = lambda node: True,
        takes_empty: bool = False,
        several_outputs: bool = False,
    ) -> Callable[[_Function], _Function]:
        """Register how to lower these operators' nodes, if `accepts` agrees.

        No rule meets an empty result, nor an empty input unless it `takes_empty`, nor a second
        output unless it is for `several_outputs`.
        """

        def register(lower: _Function) -> _Function:
            entry = Rule(kind, lower, accepts, takes_empty, several_outputs)
            for name in operators:
                self._own.setdefault(name, []).append(entry)
            return lower

        return register

    @cached_property
    def by_operator(self) -> dict[str, list[Rule]]:
        if self._package:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
        shared = self._base.by_operator if self._base else {}
        return {k: [*shared.get(k, ()), *self._own.get(k, ())] for k in {*self._own, *shared}}

    def find(self, node: Node) -> Rule | None:
        candidates = self.by_operator.get(key_of(node.op), ())
        if not (candidates and all(map(_is_plain_tensor, (*node.operands, *node.outputs)))):
            return None
        return next((each for each in candidates if each.serves(node)), None)


def key_of(op: Operator) -> str:
    return qualified_name(op.domain, op.name)


def has_elements(value: Value) -> bool:
    """Either answer is a bet, so a plan for empty tensors does not go on to serve full ones."""
    for dim in value.tensor.shape:
        if not (dim > 0 if isinstance(dim, int) else assume_at_least(dim, 1)):
            assume_equal(dim, 0)
            return False
    return True


def is_float32(node: Node) -> bool:
    return all(value.tensor.dtype == FLOAT32 for value in (*node.operands, *node.outputs))


def _is_plain_tensor(value: Value) -> bool:
    type_ = value.type
    return isinstance(type_, TensorType) and type_.dtype != STRING and type_.dtype.itemsize <= 8
