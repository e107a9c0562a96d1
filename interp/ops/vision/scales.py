"""The sizes and the exact scales that Resize's inputs stand for."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from interp.ir.dims import Dim, maximum, minimum, unknown_dim
from interp.ir.guards import require_at_least

_MAX_DENOMINATOR = 1024


def as_ratio(value: float) -> Fraction:
    """The small fraction that a float32 was rounded from, such as 3/5, or else its own value.

    Positions that were meant to fall exactly on or between two elements then do.
    """
    simple = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    if float(np.float32(float(simple))) == value:
        return simple
    return Fraction(value).limit_denominator(2**200)  # Keeps denominators in a float's range.


def exact_ratio(length: Dim, size: Dim) -> Fraction | None:
    """`length / size`, if that is one number for all sizes."""
    if isinstance(length, int) and isinstance(size, int):
        return Fraction(length, size)
    factor = length // size
    return Fraction(factor) if isinstance(factor, int) and factor * size == length else None


def scaled_size(size: Dim, scale: float) -> Dim:
    """`floor(size * scale)`, where the product is rounded to float32 as in ONNX Runtime.

    That is `size * p // q` unless the scale is so far below p/q that whole products come out
    short: 10 * 0.7 gives 7, but 90 * 1.3 gives 116.
    """
    ratio = as_ratio(scale)
    if ratio.denominator <= _MAX_DENOMINATOR and scale >= ratio * (1 - Fraction(1, 2**25)):
        return size * ratio.numerator // ratio.denominator
    if isinstance(size, int):
        return int(min(float(np.float32(size) * np.float32(scale)), 2**63))
    return unknown_dim()


def proportional_sizes(sizes: Sequence[Dim], bounds: Sequence[Dim], *, within: bool) -> list[Dim]:
    """Scale all `sizes` alike, to fit `within` their bounds or else to cover them."""
    for size in sizes:
        require_at_least(size, 1, "to keep the aspect ratio, each size of the input")
    # Rounding keeps order, so the extreme of the rounded sizes is that of the extreme scale.
    pairs = list(zip(sizes, bounds, strict=True))
    options = ([(2 * size * to + of) // (2 * of) for of, to in pairs] for size in sizes)
    return [reduce(minimum if within else maximum, rounded) for rounded in options]
