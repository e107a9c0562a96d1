"""Elementwise operators, as terms of a formula. `codegen/functions.cuh` has the functions."""

from functools import partial, reduce

from interp.backends.cuda.builder import Builder, on_floats, on_numbers, rule
from interp.backends.cuda.elementwise.map import MATH_FUNCTIONS
from interp.ir.dtypes import is_integer
from interp.ir.graph import Node
from interp.ops.elementwise.activations import Gelu
from interp.ops.elementwise.arithmetic import Mod
from interp.ops.elementwise.bitwise import BitShift
from interp.program.expressions import Apply, Expression

_ON_NUMBERS = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Sign", "Relu", "Cast", "Where"),
    *("Equal", "Less", "LessOrEqual", "And", "Or", "Xor", "Not"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"),
)
_ON_FLOATS = ("Reciprocal", "Pow", "Round", "Sigmoid", "Gelu", *MATH_FUNCTIONS)
_MAX_INPUTS = 16


@rule(*_ON_NUMBERS, kind="elementwise", accepts=on_numbers)
@rule(*_ON_FLOATS, kind="elementwise", accepts=on_floats)
def _term(build: Builder, node: Node, *arguments: Expression) -> Expression:
    op, dtype, function = node.op, node.outputs[0].tensor.dtype, node.op.name
    if isinstance(op, Gelu) and op.approximate == "tanh":
        function = "GeluTanh"
    elif isinstance(op, BitShift):
        function = f"Shift{op.direction.title()}"
    elif isinstance(op, Mod) and op.fmod:
        function = "Fmod"
    if op.name in ("Div", "Mod") and is_integer(dtype):
        if (divisor := node.operands[1].constant) is None or not divisor.all():
            arguments = arguments[0], Apply("Divisor", dtype, arguments[1:])
        function = "Quotient" if op.name == "Div" else function
    return Apply(function, dtype, arguments)


def _are_few_numbers(node: Node) -> bool:
    return on_numbers(node) and len(node.operands) <= _MAX_INPUTS


@rule("Max", "Min", kind="elementwise", accepts=_are_few_numbers)
def _extreme(build: Builder, node: Node, *arguments: Expression) -> Expression:
    return reduce(partial(_term, build, node), arguments)
