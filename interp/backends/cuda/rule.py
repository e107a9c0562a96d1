"""CUDA's table of rules. The modules in `rules/` fill it."""

from collections.abc import Callable
from typing import TypeAlias

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.maps import filled
from interp.backends.cuda.structs import is_computable, is_computable_float
from interp.ir.graph import Node
from interp.lowering.expressions import Expression
from interp.lowering.layout import LAYOUT
from interp.lowering.rules import Rules
from interp.lowering.view import View

RULES = Rules(f"{__package__}.rules", base=LAYOUT)
rule = RULES.rule

Finish: TypeAlias = Callable[[Expression], Expression]
"""Applies the elementwise nodes that follow an anchor."""


def on_numbers(node: Node) -> bool:
    return all(is_computable(value.tensor.dtype) for value in (*node.operands, *node.outputs))


def on_floats(node: Node) -> bool:
    return on_numbers(node) and is_computable_float(node.operands[0].tensor.dtype)


def finished(build: Builder, sums: View, finish: Finish) -> View:
    """What a library has computed, with all that follows it in one pass, which works in place."""
    expression = finish(sums)
    return sums if expression is sums else filled(build, expression, sums.shape, build.order(sums))
