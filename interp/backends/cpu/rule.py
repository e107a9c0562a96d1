"""The table of rules: for each operator that has a native form, when it applies and what it is."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from interp.ir.conditions import assume_at_least, assume_equal
from interp.ir.dtypes import FLOAT32, STRING
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import qualified_name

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


_rules: dict[str, Rule] = {}


def rule(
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
        _rules.update(dict.fromkeys(operators, entry))
        return lower

    return register


def key_of(op: Operator) -> str:
    return qualified_name(op.domain, op.name)


def rule_for(node: Node) -> Rule | None:
    found = all_rules().get(key_of(node.op))
    if found is None or (len(node.outputs) != 1 and not found.several_outputs):
        return None
    if not all(map(_is_plain_tensor, (*node.operands, *node.outputs))):
        return None
    filled = node.outputs if found.takes_empty else (*node.operands, *node.outputs)
    return found if all(map(has_elements, filled)) and found.accepts(node) else None


@cache
def all_rules() -> dict[str, Rule]:
    for path in sorted(Path(__file__).with_name("rules").glob("[a-z]*.py")):
        importlib.import_module(f"{__package__}.rules.{path.stem}")
    return _rules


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
