"""The rules that make elementwise operators terms of a `Formula`."""

import math

import numpy as np

from interp.backends.cpu.builder import Builder, rule
from interp.backends.cpu.elementwise.formula import ANY_DTYPE, FLOAT32_ONLY, FLOATS
from interp.ir.dtypes import FLOAT32, FLOAT64, DType, dtype_name
from interp.ir.graph import Node, Value
from interp.ops.elementwise.arithmetic import Mod
from interp.ops.elementwise.precision import RoundTo
from interp.program.expressions import Apply, Expression
from interp.program.rules import is_float32

_MAX_INPUTS = 8
_HALVES = {"float16": "Float16", "bfloat16": "Bfloat16"}
_EXPONENTS = (2, 3, 4, -1, -2, 0.5, -0.5)


def _is_native(dtype: DType) -> bool:
    return dtype in (FLOAT32, FLOAT64) or (dtype.kind in "iub" and dtype.type.__module__ == "numpy")


def _all_native(node: Node) -> bool:
    values = (*node.operands, *node.outputs)
    return len(node.operands) <= _MAX_INPUTS and all(_is_native(v.tensor.dtype) for v in values)


def _on_floats(node: Node) -> bool:
    return node.operands[0].tensor.dtype in (FLOAT32, FLOAT64)


def _scalar(value: Value) -> float | None:
    return (
        value.constant.item() if value.constant is not None and value.constant.size == 1 else None
    )


def _bound(value: Value, extreme: str) -> float:
    """Return the constant that `value` is the Max or the Min with, or else NaN."""
    node = value.producer
    is_bounded = node and node.op.name == extreme and len(node.operands) == 2
    bound = _scalar(node.operands[1]) if node and is_bounded else None
    return math.nan if bound is None else bound


def _casts_clipped(node: Node) -> bool:
    """Return whether a Cast to integers cannot overflow, as at the end of quantising."""
    x, to = node.operands[0], node.outputs[0].tensor.dtype
    if not (x.tensor.dtype == FLOAT32 and to.kind in "iu" and _is_native(to) and x.producer):
        return False
    return abs(_bound(x, "Min")) < 2**31 and abs(_bound(x.producer.operands[0], "Max")) < 2**31


@rule("Cast", kind="elementwise", accepts=_casts_clipped)
def _cast_in_range(build: Builder, node: Node, x: Expression) -> Expression:
    return Apply("CastInRange", node.outputs[0].tensor.dtype, (x,))


def _converts_half(node: Node) -> bool:
    """Return whether a Cast of 16-bit floats can go by float32. A float64 would round twice."""
    source, to = (value.tensor.dtype for value in (*node.operands, *node.outputs))
    halves = [dtype_name(dtype) in _HALVES for dtype in (source, to)]
    others = [dtype for dtype in (source, to) if dtype_name(dtype) not in _HALVES]
    return any(halves) and source != FLOAT64 and all(map(_is_native, others))


@rule("Cast", kind="elementwise", accepts=_converts_half)
def _half(build: Builder, node: Node, x: Expression) -> Expression:
    to = node.outputs[0].tensor.dtype
    source, result = (_HALVES.get(dtype_name(dtype)) for dtype in (x.dtype, to))
    if isinstance(x, Apply) and x.function == f"RoundTo{result}":
        (x,) = x.arguments  # The conversion rounds alike.
    wide = Apply(f"From{source}" if source else "Cast", FLOAT32, (x,))
    return Apply(f"To{result}" if result else "Cast", to, (wide,))


@rule("interp::RoundTo", kind="elementwise", accepts=is_float32)
def _rounded(build: Builder, node: Node, x: Expression) -> Expression:
    return Apply(f"RoundTo{_HALVES[dtype_name(node.op_as(RoundTo).to)]}", FLOAT32, (x,))


@rule(*ANY_DTYPE, kind="elementwise", accepts=_all_native)
@rule(*FLOATS, kind="elementwise", accepts=_on_floats)
@rule(*FLOAT32_ONLY, kind="elementwise", accepts=is_float32)
def _term(build: Builder, node: Node, *arguments: Expression) -> Expression:
    name = node.op.name
    if getattr(node.op, "approximate", None) == "tanh":
        name = "GeluTanh"
    elif name in ("Max", "Min") and len(arguments) == 2:
        bound = _scalar(node.operands[1])
        if bound is not None and not np.isnan(bound):
            name = "AtLeast" if name == "Max" else "AtMost"
    return Apply(name, node.outputs[0].tensor.dtype, arguments)


def _has_simple_exponent(node: Node) -> bool:
    return _on_floats(node) and _scalar(node.operands[1]) in _EXPONENTS


@rule("Pow", kind="elementwise", accepts=_has_simple_exponent)
def _power(build: Builder, node: Node, base: Expression, _: Expression) -> Expression:
    def apply(function: str, *arguments: Expression) -> Expression:
        return Apply(function, base.dtype, arguments)

    exponent = _scalar(node.operands[1])
    assert exponent
    result = apply("HalfPower", base) if abs(exponent) == 0.5 else base
    for _factor in range(1, int(abs(exponent))):
        result = apply("Mul", result, base)
    return apply("Reciprocal", result) if exponent < 0 else result


def _has_float32_base(node: Node) -> bool:
    base, exponent = (value.tensor.dtype for value in node.operands)
    return base == FLOAT32 and _is_native(exponent) and not _has_simple_exponent(node)


@rule("Pow", kind="elementwise", accepts=_has_float32_base)
def _any_power(build: Builder, node: Node, base: Expression, exponent: Expression) -> Expression:
    return Apply("Pow", FLOAT32, (base, exponent))


def _has_harmless_divisor(node: Node) -> bool:
    """Return whether the divisor is constant, and neither traps nor rounds a float's quotient."""
    dtype, divisors = node.operands[0].tensor.dtype, node.operands[1].constant
    if divisors is None or not _is_native(dtype) or not (divisors >= 1).all():
        return False
    if dtype.kind == "f":
        return node.op.name == "Mod" and bool((np.frexp(divisors)[0] == 0.5).all())
    return dtype.kind == "i"


@rule("Div", "Mod", kind="elementwise", accepts=_has_harmless_divisor)
def _division(build: Builder, node: Node, a: Expression, b: Expression) -> Expression:
    if isinstance(node.op, Mod):
        return Apply("Remainder" if node.op.fmod else "Modulus", a.dtype, (a, b))
    return Apply("Quotient", a.dtype, (a, b))
