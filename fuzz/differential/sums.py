"""Bounds on the operators that sum, which may do so in any order."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fuzz.differential.bounds import Bounds, computed_in, greatest, tiniest, ulp
from fuzz.differential.cases import Node, as_written
from interp.ir.dtypes import BOOL, FLOAT64, INT64, Array, DType

PRODUCTS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}
MEANS = {"AveragePool", "GlobalAveragePool", "ReduceMean"}
SUMS = {*PRODUCTS, *MEANS, "ReduceSum", "CumSum"}

_LONGEST_RUN = 2048
"""A longer sum is taken in blocks, and errs no more than one of this length."""
_SHORT = 2.0**8
"""Weights are short if they are whole multiples, below this, of one power of two."""


def sum_error(terms: int, dtype: DType) -> float:
    """Bound the error of a sum, relative to that of its terms' sizes: half an ulp for each term.

    The few more are for the products and a mean's division. The reference is float64, so in that
    dtype it errs as much again.
    """
    return (min(terms, _LONGEST_RUN) + 8) * ulp(dtype) * (1 if dtype == FLOAT64 else 0.5)


def summed(node: Node, operands: Sequence[Bounds], *, is_fused: bool = False) -> Bounds:
    """Bound the unrounded result of an operator that is linear in each of its float operands.

    A fused norm may correct a mean that rounded by a second sum, of the deviations from it.
    """
    count = 2 if node.op in PRODUCTS else 1
    factors, wide = operands[:count], computed_in(operands[0].dtype)
    steering = [x.low.astype(x.dtype) for x in operands[count:]]

    def of(part: Callable[[Bounds], Array]) -> Array:
        return as_written(node, [*map(part, factors), *steering])[0]

    def reached(by: Callable[[Bounds], Array]) -> Array:
        """Tell which results read an element of which `by` is true."""
        found = np.zeros((), BOOL)
        for x in factors:
            if (marks := by(x)).any():
                arrays = [marks * 1.0 if y is x else np.ones(y.low.shape) for y in factors]
                found = found | (as_written(node, [*arrays, *steering])[0] > 0)
        return found

    center, size = of(_center), of(_size)
    terms, spread = _terms(node, factors, center), np.zeros(center.shape)
    if not all(x.is_pinned for x in factors):
        spread = (larger := of(lambda x: _size(x) + _radius(x))) - size
        size = larger
    total, is_unsure = size * terms if node.op in MEANS else size, reached(lambda x: ~x.pinned)
    is_exact = (size == 0) | (~is_unsure & (total < _exact_up_to(factors, wide)))
    if is_fused and node.op in MEANS:
        is_exact &= center.astype(wide) == center
    error = spread + size * sum_error(terms, wide) + terms * tiniest(wide)
    error = np.where(is_exact | ~np.isfinite(center), 0, error)
    may_overflow = ~(total < greatest(wide) / 2)
    is_lost = reached(_is_unbounded) | may_overflow | (is_unsure & ~np.isfinite(center))
    return Bounds(center - error, center + error, wide).freed(is_lost)


def softmax(x: Bounds, axis: int) -> Bounds:
    """Bound the unrounded result. Equal weights that number a power of two are exact."""
    wide = computed_in(x.dtype)
    peak = x.high.max(axis, keepdims=True)
    below = Bounds(x.low - peak, x.high - peak, wide).widened(2 * ulp(wide))
    least, most = np.exp(below.low), np.exp(below.high)
    low, high = least / most.sum(axis, keepdims=True), most / least.sum(axis, keepdims=True)
    error = 8 * ulp(wide) + sum_error(x.low.shape[axis], wide)
    y = Bounds(low, np.where(np.isnan(low), np.nan, np.fmin(high, 1)), wide)
    y = y.widened(error, np.where(x.high > -np.inf, 2 * tiniest(wide), 0))
    is_level = (x.pinned & ((x.low == peak) | (x.low == -np.inf))).all(axis, keepdims=True)
    y = y.replaced(is_level & (np.frexp(low.max(axis, keepdims=True))[0] == 0.5), low, low)
    may_be_nan = ~x.pinned & ((x.high == np.inf) | (x.low.max(axis, keepdims=True) == -np.inf))
    return y.freed(may_be_nan.any(axis, keepdims=True))


def _is_unbounded(x: Bounds) -> Array:
    return ~x.pinned & np.isinf(x.high - x.low)


def _center(x: Bounds) -> Array:
    if x.low is x.high:
        return x.low
    return np.where(x.pinned, x.low, np.where(_is_unbounded(x), 0, x.low / 2 + x.high / 2))


def _radius(x: Bounds) -> Array:
    return np.where(x.pinned | _is_unbounded(x), 0, x.high - x.low) / 2


def _size(x: Bounds) -> Array:
    """Return the absolute values of the centres that are finite."""
    center = _center(x)
    return np.where(np.isfinite(center), abs(center), 0)


def _terms(node: Node, factors: Sequence[Bounds], result: Array) -> int:
    """Return how many terms a result has at most."""
    x, w = factors[0].low, factors[-1].low
    match node.op:
        case "MatMul":
            return int(x.shape[-1])
        case "Gemm":
            return int(x.shape[0 if node.get("transA") else 1])
        case "Conv" | "ConvTranspose":
            return int(w.size // w.shape[node.op == "ConvTranspose"])
        case "AveragePool":
            return math.prod(node.get("kernel_shape"))
        case "CumSum":
            return max(x.shape)
    return x.size // result.size


def _exact_up_to(factors: Sequence[Bounds], dtype: DType) -> float:
    """Return the size below which the dtype holds every partial sum, so that none is rounded.

    A scale may be folded into weights that are not short, so nothing is promised for those.
    """
    units = [_unit(_size(x)[x.pinned]) for x in factors]
    if len(factors) == 2 and _size(factors[1]).max() >= _SHORT * units[1]:
        return 0
    return 2 * math.prod(units) / ulp(dtype) if math.prod(units) >= tiniest(dtype) else 0


def _unit(sizes: Array) -> float:
    """Return the greatest power of two of which all are whole multiples."""
    fractions, exponents = np.frexp(sizes[sizes > 0])
    digits = np.ldexp(fractions, 53).astype(INT64)
    return float(np.ldexp((digits & -digits).astype(FLOAT64), exponents - 53).min(initial=2.0**100))
