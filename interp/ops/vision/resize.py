"""Resize. It is separable: each axis has a table of the elements that make up each result."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from interp.ir.conditions import require_at_least
from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, is_integer
from interp.ir.errors import InputError, ShapeError
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axes, require_dtype, require_float, require_shape
from interp.ops.tensor import Tensor
from interp.ops.vision.interpolation import (
    Taps,
    blendable,
    cubic_taps,
    linear_taps,
    nearest_taps,
    require_blendable,
    saturated,
)
from interp.ops.vision.scales import as_ratio, proportional_sizes, scaled_size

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
    region: tuple[Fraction, Fraction] = (Fraction(0), Fraction(1))


class Table(NamedTuple):
    """How to compute the results along one axis."""

    taps: Taps
    """Indices, all within the input, and float64 weights, both of shape [results, taps]."""
    outside: Array
    """Which results are `extrapolation_value`, whatever the other axes say."""


@operator
class Resize(Operator):
    """Integer results are rounded to the nearest, and saturate.

    With `scales`, the size of the result does not depend on `roi`, as in ONNX's shape inference.
    """

    antialias: bool = False
    axes: tuple[int, ...] | None = None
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
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    )

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def infer(
        self,
        x: TensorType,
        roi: TensorType | None = None,
        scales: TensorType | None = None,
        sizes: TensorType | None = None,
    ) -> TensorType:
        require_blendable(x, self.mode)
        axes = self._axes(x.rank)
        # Opset 11 spells an absent input as an empty one.
        roi, scales, sizes = (t if t and t.size != 0 else None for t in (roi, scales, sizes))
        if self.crops and roi:
            require_float(roi, "roi")
            require_shape(roi, [2 * len(axes)], "roi")
        before = [x.shape[axis] for axis in axes]
        if scales and not sizes:
            after = _scaled(before, scales)
        elif sizes and not scales:
            after = self._sized(before, sizes)
        elif scales and scales.static_shape is None:
            raise Undetermined
        else:
            raise ShapeError(
                f"needs either scales or sizes, but got {'both' if sizes else 'neither'}"
            )
        resized = dict(zip(axes, after, strict=True))
        return x.with_shape(resized.get(axis, size) for axis, size in enumerate(x.shape))

    def _axes(self, rank: int) -> tuple[int, ...]:
        return checked_axes(self.axes or range(rank), rank)

    def _sized(self, before: Sequence[Dim], sizes: TensorType) -> Sequence[Dim]:
        require_dtype(sizes, INT64, "sizes")
        require_shape(sizes, [len(before)], "sizes")
        wanted = [None] * len(before) if sizes.entries is None else sizes.as_dims()
        for size, length in zip(before, wanted, strict=True):
            if length not in (None, 0, size):
                require_at_least(size, 1, "an axis that is resized")
        after = [unknown_dim() if length is None else length for length in wanted]
        if self.keep_aspect_ratio_policy == "stretch":
            return after
        return proportional_sizes(
            before, after, within=self.keep_aspect_ratio_policy == "not_larger"
        )

    def simplify(
        self,
        x: Tensor,
        roi: Tensor | None = None,
        scales: Tensor | None = None,
        sizes: Tensor | None = None,
    ) -> Tensor | None:
        factors = None if scales is None else scales.constant
        unchanged = factors is not None and factors.size and (factors == 1).all()
        return x if unchanged and not self.crops else None

    def eval(
        self,
        x: Array,
        roi: Array | None = None,
        scales: Array | None = None,
        sizes: Array | None = None,
    ) -> Array:
        tables = self.tables(x.shape, roi, scales, sizes)
        xp = array_module(x)
        y = x if self.mode == "nearest" else blendable(x)
        # Axes that shrink go first, which leaves less work for the others.
        for axis in sorted(tables, key=lambda axis: len(tables[axis].outside) > x.shape[axis]):
            taps = tables[axis].taps
            if self.mode == "nearest":
                y = y.take(xp.asarray(taps.indices[:, 0]), axis)
            else:
                y = taps.weigh(y, axis).sum(axis)
        if self.mode != "nearest":
            y = saturated(np.rint(y) if is_integer(x.dtype) else y, x.dtype)
        for axis, table in tables.items():
            if table.outside.any():
                fill = (
                    ""
                    if x.dtype == STRING
                    else saturated(np.array(self.extrapolation_value), x.dtype)
                )
                np.moveaxis(y, axis, 0)[xp.asarray(table.outside)] = fill
        return y

    def tables(
        self, shape: Sequence[int], roi: Array | None, scales: Array | None, sizes: Array | None
    ) -> dict[int, Table]:
        """The table of each axis that changes, for an input of `shape` and the other inputs."""
        given = (None if t is None else TensorType.of(t) for t in (roi, scales, sizes))
        result: Any = self.infer(TensorType(FLOAT32, shape), *given).shape
        axes = self._axes(len(shape))
        ratios = self._ratios([shape[axis] for axis in axes], scales, sizes)
        stretches = {
            axis: Stretch(shape[axis], result[axis], ratio, region)
            for axis, ratio, region in zip(axes, ratios, self._regions(roi, len(axes)), strict=True)
        }
        return {
            a: self.table(s)
            for a, s in stretches.items()
            if s != Stretch(s.size, s.size, Fraction(1))
        }

    def _ratios(
        self, before: list[int], scales: Array | None, sizes: Array | None
    ) -> list[Fraction]:
        if sizes is None or not sizes.size:
            assert scales is not None
            return [as_ratio(scale) for scale in scales.tolist()]
        pairs = zip(sizes.tolist(), before, strict=True)
        ratios = [Fraction(length, size) if size else Fraction(1) for length, size in pairs]
        if self.keep_aspect_ratio_policy == "stretch":
            return ratios
        return [(min if self.keep_aspect_ratio_policy == "not_larger" else max)(ratios)] * len(
            ratios
        )

    def _regions(self, roi: Array | None, count: int) -> list[tuple[Fraction, Fraction]]:
        if not self.crops or roi is None or not roi.size:
            return [(Fraction(0), Fraction(1))] * count
        if not np.isfinite(roi).all():
            raise InputError(f"roi must be finite, but is {roi.tolist()}")
        ends = [as_ratio(end) for end in roi.astype(FLOAT64).tolist()]
        return list(zip(ends[:count], ends[count:], strict=True))

    def table(self, stretch: Stretch) -> Table:
        positions = self._positions(stretch) if stretch.length else np.empty(0)
        blur = (
            float(1 / stretch.scale)
            if self.antialias and 0 < stretch.length and stretch.scale < 1
            else 1
        )
        if self.mode == "nearest":
            taps = nearest_taps(_ROUNDINGS[self.nearest_mode](positions))
        else:
            cubic = self.mode == "cubic"
            taps = (
                cubic_taps(positions, self.cubic_coeff_a, blur)
                if cubic
                else linear_taps(positions, blur)
            )
            if self.exclude_outside:
                taps = Taps(taps.indices, taps.weights * taps.inside(stretch.size))
        outside = self.crops & ((positions < 0) | (positions > stretch.size - 1))
        return Table(taps.normalized().clamped(stretch.size), outside)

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
                return (
                    (start, (end - start) / (length - 1))
                    if length > 1
                    else ((start + end) / 2, step)
                )


def _scaled(before: Sequence[Dim], scales: TensorType) -> list[Dim]:
    require_dtype(scales, FLOAT32, "scales")
    require_shape(scales, [len(before)], "scales")
    if scales.value is None:
        return [unknown_dim() for _ in before]
    factors = scales.value.tolist()
    if not all(0 < factor < math.inf for factor in factors):
        raise ShapeError(f"scales must be positive and finite, but are {factors}")
    return list(map(scaled_size, before, factors))
