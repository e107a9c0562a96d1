"""Elementwise operators, as terms of a formula. `kernels/functions.cuh` has the functions."""

from functools import reduce

from interp.backends.cuda.builder import Builder, on_floats, on_numbers, rule
from interp.ir.dtypes import is_integer
from interp.ir.graph import Node
from interp.ops.elementwise.activations import Gelu
from interp.ops.elementwise.arithmetic import Mod
from interp.ops.elementwise.bitwise import BitShift
from interp.program.expressions import Apply, Expression

ON_NUMBERS = (
    *("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Relu", "Cast", "Where"),
    *("Equal", "Less", "LessOrEqual", "And", "Or", "Xor", "Not"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
)
ON_FLOATS = (
    *("Div", "Reciprocal", "Pow", "Sqrt", "Floor", "Ceil", "Round"),
    *("Exp", "Expm1", "Log", "Log1p", "Erf", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_MAX_INPUTS = 16


def _applied(function: str, node: Node, *arguments: Expression) -> Expression:
    return Apply(function, node.outputs[0].tensor.dtype, arguments)


@rule(*ON_NUMBERS, kind="elementwise", accepts=on_numbers)
@rule(*ON_FLOATS, kind="elementwise", accepts=on_floats)
def _term(build: Builder, node: Node, *arguments: Expression) -> Expression:
    return _applied(node.op.name, node, *arguments)


def _are_few_numbers(node: Node) -> bool:
    return on_numbers(node) and len(node.operands) <= _MAX_INPUTS


@rule("Max", "Min", kind="elementwise", accepts=_are_few_numbers)
def _extreme(build: Builder, node: Node, *arguments: Expression) -> Expression:
    return reduce(lambda a, b: _applied(node.op.name, node, a, b), arguments)


@rule("Gelu", kind="elementwise", accepts=on_floats)
def _gelu(build: Builder, node: Node, x: Expression) -> Expression:
    return _applied("GeluTanh" if node.op_as(Gelu).approximate == "tanh" else "Gelu", node, x)


@rule("BitShift", kind="elementwise", accepts=on_numbers)
def _shift(build: Builder, node: Node, x: Expression, count: Expression) -> Expression:
    return _applied(f"Shift{node.op_as(BitShift).direction.title()}", node, x, count)


def _divisor(node: Node, b: Expression) -> Expression:
    """Integers are checked for zeros, unless they are known to have none."""
    known = node.operands[1].constant
    is_safe = not is_integer(b.dtype) or (known is not None and known.all())
    return b if is_safe else _applied("Divisor", node, b)


@rule("Div", kind="elementwise", accepts=on_numbers)
def _integer_quotient(build: Builder, node: Node, a: Expression, b: Expression) -> Expression:
    return _applied("Quotient", node, a, _divisor(node, b))


@rule("Mod", kind="elementwise", accepts=on_numbers)
def _remainder(build: Builder, node: Node, a: Expression, b: Expression) -> Expression:
    return _applied("Fmod" if node.op_as(Mod).fmod else "Mod", node, a, _divisor(node, b))
