"""Resampling one axis, as a table that the definition and native kernels both read."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.operator import Operator
from interp.ops.vision.interpolation import Taps, cubic_taps, linear_taps, nearest_taps

WHOLE_AXIS = (Fraction(0), Fraction(1))
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Stretch(NamedTuple):
    """One axis, resized from `size` elements to `length`."""

    size: int
    length: int
    scale: Fraction
    region: tuple[Fraction, Fraction] = WHOLE_AXIS

    @property
    def is_identity(self) -> bool:
        return self.size == self.length and self.scale == 1 and self.region == WHOLE_AXIS


class Table(NamedTuple):
    """How to compute the results along one axis."""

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

    def table(self, stretch: Stretch) -> Table:
        if stretch.length == 0:
            return Table(nearest_taps(np.empty(0)), np.empty(0, bool))
        positions = self._positions(stretch)
        if self.mode == "nearest":
            taps = nearest_taps(_ROUNDINGS[self.nearest_mode](positions))
        else:
            taps = self._filter(positions, stretch)
        outside = self.crops & ((positions < 0) | (positions > stretch.size - 1))
        return Table(taps.clamped(stretch.size), outside)

    def repeats(self, factor: int) -> bool:
        """Whether this scale repeats each element. Unless ends are aligned, 3 stand for all."""
        aligns = self.crops or self.coordinate_transformation_mode == "align_corners"
        if self.mode != "nearest" or aligns:
            return False
        picks = self.table(Stretch(3, 3 * factor, Fraction(factor))).taps.indices
        return np.array_equal(picks[:, 0], np.arange(3).repeat(factor))

    def _filter(self, positions: Array, stretch: Stretch) -> Taps:
        blur = max(float(1 / stretch.scale), 1) if self.antialias else 1
        if self.mode == "linear":
            taps = linear_taps(positions, blur)
        else:
            taps = cubic_taps(positions, self.cubic_coeff_a, blur)
        if self.exclude_outside:
            taps = Taps(taps.indices, taps.weights * taps.inside(stretch.size))
        return taps.normalized().without_zeros()

    def _positions(self, stretch: Stretch) -> Array:
        """Where each result lies in the input. Only the division rounds, so ties are exact."""
        first, step = self._line(stretch)
        unit = math.lcm(first.denominator, step.denominator)
        return (float(first * unit) + float(step * unit) * np.arange(stretch.length)) / float(unit)

    def _line(self, stretch: Stretch) -> tuple[Fraction, Fraction]:
        """The position of the first result, and the step from each to the next."""
        size, length, scale, region = stretch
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
