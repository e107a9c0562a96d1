"""Bounds on the operators that do not sum, from their definitions at the ends of intervals."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from fuzz.differential.bounds import Bounds, computed_in, tiniest, ulp
from fuzz.differential.cases import Node, as_written
from interp.ir.dtypes import BOOL, FLOAT64, Array, is_float

FUNCTIONS = {"Exp", "Log", "Sigmoid", "Tanh", "Erf", "Pow"}
MOVEMENTS = {"Transpose", "Reshape", "Concat", "Gather", "Slice", "Resize"}
EXTREMES = {"MaxPool", "ReduceMax", "ReduceMin"}
RANKINGS = {"TopK", "ArgMax", "ArgMin"}

_FUNCTION_ULPS = 4
"""The largest of the errors that the docs give for vectorised functions, and NumPy for its own."""
_GELU_ERROR, _GELU_SLOPE = 5e-7, 1.13
"""The documented absolute error in float32, and the function's greatest slope."""


def monotone(node: Node, operands: Sequence[Bounds], *, unrounded: bool = False) -> Bounds:
    """Bound an elementwise operator that is monotone in each operand, on each side of 0.

    Its extremes are then among its results at the ends and at 0. An operand that is named twice
    has one value.
    """
    distinct = dict(zip(node.inputs, operands, strict=True))
    results = []
    for corner in product(*(_corners(x, unrounded) for x in distinct.values())):
        chosen = dict(zip(distinct, corner, strict=True))
        results.append(as_written(node, [chosen[name] for name in node.inputs])[0])
    if len(results) == 1:
        return Bounds.exactly(results[0])
    ends = np.array([y.astype(FLOAT64) for y in results])
    y = Bounds(ends.min(0), ends.max(0), results[0].dtype)
    is_lost = np.isnan(y.low) & ~np.isnan(ends).all(0)
    return y.freed(reduce(np.logical_or, (x.free for x in operands if not x.is_pinned), is_lost))


def _corners(x: Bounds, unrounded: bool) -> list[Array]:
    ends = [x.low] if x.is_pinned else [x.low, x.high]
    if not x.is_pinned and ((x.low < 0) & (x.high > 0)).any():
        ends.append(np.clip(0, x.low, x.high))
    return [
        np.asarray(end, FLOAT64 if unrounded and is_float(x.dtype) else x.dtype) for end in ends
    ]


def quotient(node: Node, operands: Sequence[Bounds], *, unrounded: bool) -> Bounds:
    """The sign of a divisor of 0 is left open, since the two zeros count as one."""
    y, divisor = monotone(node, operands, unrounded=unrounded), operands[1]
    return y.freed((divisor.low <= 0) & (divisor.high >= 0) & ~np.isnan(y.low))


def cast(node: Node, x: Bounds) -> Bounds:
    """Out of its range an integer wraps, which is not monotone."""
    y = monotone(node, [x])
    if y.dtype.kind not in "iu":
        return y
    limits = np.iinfo(y.dtype)
    return y.freed(~x.pinned & ((x.low < limits.min) | (x.high >= limits.max)))


def equal(a: Bounds, b: Bounds) -> Bounds:
    may_be = (a.low <= b.high) & (b.low <= a.high)
    return Bounds((may_be & a.pinned & b.pinned) * 1.0, may_be * 1.0, BOOL)


def chosen(condition: Bounds, yes: Bounds, no: Bounds) -> Bounds:
    low, high = np.minimum(yes.low, no.low), np.maximum(yes.high, no.high)
    either = Bounds(low, high, yes.dtype).freed(np.isnan(yes.low) != np.isnan(no.low))
    either = either.replaced(condition.low == 1, yes.low, yes.high)
    return either.replaced(condition.high == 0, no.low, no.high)


def function(node: Node, operands: Sequence[Bounds]) -> Bounds:
    """Bound the unrounded result. It is exact at 0, 1 and infinity if the dtype holds it."""
    x, wide = operands[0], computed_in(operands[0].dtype)
    y = monotone(node, operands, unrounded=True)
    is_plain = (x.low == 0) | np.isinf(x.low) | (x.low == 1) & (node.op == "Log")
    if node.op == "Pow" and wide != FLOAT64:
        is_plain = (y.rounded(wide).low == y.low) & (x.rounded(np.dtype(np.float16)).low == x.low)
    error = _FUNCTION_ULPS * ulp(wide) * (2 if wide == FLOAT64 else 1)
    return y.widened(error, _FUNCTION_ULPS * tiniest(wide)).replaced(
        x.pinned & is_plain, y.low, y.high
    )


def gelu(node: Node, x: Bounds) -> Bounds:
    """Bound the unrounded result, by its slope, since it is not monotone."""
    wide = computed_in(x.dtype)
    (y,) = as_written(node, [np.where(x.pinned, x.low, x.low / 2 + x.high / 2)])
    error = np.where(x.pinned, 0, x.high - x.low) / 2 * _GELU_SLOPE
    error += np.where(np.isfinite(y), _FUNCTION_ULPS * ulp(wide) * abs(y), 0)
    error += _GELU_ERROR * ulp(wide) / ulp(np.dtype(np.float32))
    return Bounds(y - error, y + error, wide).freed(np.isinf(error))


def at_both_ends(node: Node, operands: Sequence[Bounds]) -> list[Bounds]:
    """Bound an operator whose results rise with each of its float operands."""
    lows, highs = (
        as_written(node, [np.asarray(getattr(x, end), x.dtype) for x in operands])
        for end in ("low", "high")
    )
    pairs = zip(lows, highs, strict=True)
    return [Bounds(a.astype(FLOAT64), b.astype(FLOAT64), a.dtype) for a, b in pairs]


def extreme(node: Node, operands: Sequence[Bounds]) -> Bounds:
    """NaN wins, so one free element frees the result."""
    (y,), (x, *steering) = at_both_ends(node, operands), operands
    if not x.free.any():
        return y
    marks = Bounds.exactly(np.where(x.free, np.nan, 0))
    return y.freed(np.isnan(at_both_ends(node, [marks, *steering])[0].low))


def ranked(node: Node, operands: Sequence[Bounds]) -> list[Bounds]:
    """The indices are known for lines that are pinned."""
    *values, indices = at_both_ends(node, operands)
    x, axis = operands[0], node.get("axis", -1)
    is_open, is_odd = (
        np.asarray(each.any(axis, keepdims=True)) for each in (~x.pinned, x.free | np.isnan(x.low))
    )
    return [*(y.freed(is_open & is_odd) for y in values), indices.freed(is_open)]
