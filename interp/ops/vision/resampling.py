"""Resize's sizes, scales and tables of taps, which kernels read too."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from interp.ir.dims import Dim, maximum, minimum, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import require_at_least
from interp.ops.operator import Operator
from interp.ops.vision.interpolation import Taps, cubic_taps, linear_taps, nearest_taps

WHOLE_AXIS = (Fraction(0), Fraction(1))
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class ResizedAxis(NamedTuple):
    """One axis, resized from `size` elements to `length`."""

    size: int
    length: int
    scale: Fraction
    region: tuple[Fraction, Fraction] = WHOLE_AXIS

    @property
    def is_identity(self) -> bool:
        return self.size == self.length and self.scale == 1 and self.region == WHOLE_AXIS


class ResampleTable(NamedTuple):
    """What each result along one axis reads."""

    taps: Taps
    """Indices, all within the input, and float64 weights, both of shape [results, taps]."""
    outside: Array
    """Which results are `extrapolation_value`, whatever the other axes say."""


class Resampling(Operator):
    """The attributes of Resize that say where to sample, and with which filter."""

    antialias: bool = False
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    )

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def table(self, axis: ResizedAxis) -> ResampleTable:
        if axis.length == 0:
            return ResampleTable(nearest_taps(np.empty(0)), np.empty(0, bool))
        positions = self._positions(axis)
        if self.mode == "nearest":
            taps = nearest_taps(_ROUNDINGS[self.nearest_mode](positions))
        else:
            taps = self._filter(positions, axis)
        outside = self.crops & ((positions < 0) | (positions > axis.size - 1))
        return ResampleTable(taps.clamped(axis.size), outside)

    def repeats(self, factor: int) -> bool:
        """Return whether this scale repeats each element. A size of 3 stands for every size."""
        aligns = self.crops or self.coordinate_transformation_mode == "align_corners"
        if self.mode != "nearest" or aligns:
            return False
        picks = self.table(ResizedAxis(3, 3 * factor, Fraction(factor))).taps.indices
        return np.array_equal(picks[:, 0], np.arange(3).repeat(factor))

    def _filter(self, positions: Array, axis: ResizedAxis) -> Taps:
        blur = max(float(1 / axis.scale), 1) if self.antialias else 1
        if self.mode == "linear":
            taps = linear_taps(positions, blur)
        else:
            taps = cubic_taps(positions, self.cubic_coeff_a, blur)
        if self.exclude_outside:
            taps = Taps(taps.indices, taps.weights * taps.inside(axis.size))
        return taps.normalized().without_zeros()

    def _positions(self, axis: ResizedAxis) -> Array:
        """Return each result's input position. Only the division rounds, so ties are exact."""
        first, step = self._line(axis)
        unit = math.lcm(first.denominator, step.denominator)
        return (float(first * unit) + float(step * unit) * np.arange(axis.length)) / float(unit)

    def _line(self, axis: ResizedAxis) -> tuple[Fraction, Fraction]:
        """Return the position of the first result, and the step from each to the next."""
        size, length, scale, region = axis
        step = 1 / scale
        match self.coordinate_transformation_mode:
            case "pytorch_half_pixel" | "align_corners" if length == 1:
                return Fraction(0), step
            case "half_pixel" | "pytorch_half_pixel":
                return (step - 1) / 2, step
            case "half_pixel_symmetric":
                return (size - 1 - (length - 1) * step) / 2, step
            case "asymmetric":
                return Fraction(0), step
            case "tf_half_pixel_for_nn":
                return step / 2, step
            case _:  # align_corners is a crop of the whole axis.
                start, end = (edge * (size - 1) for edge in region)
                if length == 1:
                    return (start + end) / 2, step
                return start, (end - start) / (length - 1)


_MAX_DENOMINATOR = 1024


def as_ratio(value: float) -> Fraction:
    """Return the small fraction that a float32 was rounded from, such as 3/5, or its own value.

    Positions that were meant to fall exactly on or between two elements then do.
    """
    simple = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    if float(np.float32(float(simple))) == value:
        return simple
    return Fraction(value).limit_denominator(2**200)  # Keeps denominators in a float's range.


def exact_ratio(length: Dim, size: Dim) -> Fraction | None:
    """Return `length / size`, if that is one number for all sizes."""
    if isinstance(length, int) and isinstance(size, int):
        return Fraction(length, size)
    factor = length // size
    return Fraction(factor) if isinstance(factor, int) and factor * size == length else None


def scaled_size(size: Dim, scale: float) -> Dim:
    """Return `floor(size * scale)`, with the product rounded to float32 as in ONNX Runtime.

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
