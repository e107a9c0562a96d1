"""Tables of rules, which say how to lower each operator, and when."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from interp.ir.dtypes import FLOAT32, INT32, INT64, STRING
from interp.ir.graph import Node, Value
from interp.ir.guards import assume_at_least, assume_equal
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import qualified_name
from interp.passes.results import Kind
from interp.support.properties import cached_property

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Update(NamedTuple):
    """How a node's result differs from its first input, which it may then replace in place."""

    axis: int
    """The one axis along which the result may be longer."""
    overwrites: bool
    """Whether any of the input's elements change, or there are only more."""
    shifts: bool = False
    """Whether elements move, so that a run which stops half way cannot be done again."""


@dataclass(frozen=True)
class Rule:
    kind: Kind
    """What `lower` takes and gives.

    plain: `(build, node)`, and the view of the result, or with `several_outputs` a list of all.
    elementwise: `(build, node, *expressions)`, and an expression.
    anchor: `(build, node, epilogue)`, and the view of the result with the epilogue applied.
    """
    lower: Callable[..., Any]
    accepts: Callable[[Node], bool]
    takes_empty: bool
    several_outputs: bool
    updates: Callable[[Node], Update] | None

    def serves(self, node: Node) -> bool:
        if len(outputs := node.outputs) != 1 and not self.several_outputs:
            return False
        filled = outputs if self.takes_empty else node.operands + outputs
        return all(map(has_elements, filled)) and self.accepts(node)


class Rules:
    """A backend's rules. Of an operator's rules, the first that accepts a node lowers it."""

    def __init__(self, *packages: str, base: "Rules | None" = None) -> None:
        """The modules of `packages` fill the table on first use. `base`'s rules come first."""
        self._packages, self._base = packages, base
        self._own: dict[str, list[Rule]] = {}

    def rule(
        self,
        *operators: str,
        kind: Kind = "plain",
        accepts: Callable[[Node], bool] = lambda node: True,
        takes_empty: bool = False,
        several_outputs: bool = False,
        updates: Callable[[Node], Update] | None = None,
    ) -> Callable[[_Function], _Function]:
        """Register how to lower these operators' nodes, if `accepts` agrees.

        No rule meets an empty result, nor an empty input unless it `takes_empty`, nor a second
        output unless it is for `several_outputs`. One that `updates` its first input writes
        its result to the view in `build.in_place`, if there is one.
        """

        def register(lower: _Function) -> _Function:
            entry = Rule(kind, lower, accepts, takes_empty, several_outputs, updates)
            for name in operators:
                self._own.setdefault(name, []).append(entry)
            return lower

        return register

    @cached_property
    def by_operator(self) -> dict[str, list[Rule]]:
        for package in self._packages:
            for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
                importlib.import_module(f"{package}.{module.name}")
        shared = self._base.by_operator if self._base else {}
        return {k: [*shared.get(k, ()), *self._own.get(k, ())] for k in {*self._own, *shared}}

    def find(self, node: Node) -> Rule | None:
        candidates = self.by_operator.get(key_of(node.op), ())
        if not (candidates and all(map(_is_plain_tensor, (*node.operands, *node.outputs)))):
            return None
        for rule in candidates:
            if rule.serves(node):
                return rule
        return None


def key_of(op: Operator) -> str:
    return qualified_name(op.domain, op.name)


def has_elements(value: Value) -> bool:
    """Return whether a tensor is not empty. Either answer adds a guard."""
    for dim in value.tensor.shape:
        if not (dim > 0 if isinstance(dim, int) else assume_at_least(dim, 1)):
            assume_equal(dim, 0)
            return False
    return True


def is_float32(node: Node) -> bool:
    return all(value.tensor.dtype == FLOAT32 for value in (*node.operands, *node.outputs))


def has_plain_indices(node: Node) -> bool:
    return node.operands[1].tensor.dtype in (INT32, INT64)


def _is_plain_tensor(value: Value) -> bool:
    type_ = value.type
    return isinstance(type_, TensorType) and type_.dtype != STRING and type_.dtype.itemsize <= 8
