"""Resize, which is separable: it resamples one axis after another."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from interp.ir.dims import Dim, symbols_of, unknown_dim
from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, DType, is_integer
from interp.ir.guards import assume_at_least, may_assume, require_at_least
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module
from interp.ops.gradients import Outputs
from interp.ops.layout.sizes import arange
from interp.ops.registry import operator
from interp.ops.rules import checked_axes, require_dtype, require_float, require_shape, types_of
from interp.ops.tensor import Tensor, where
from interp.ops.vision.interpolation import Taps, as_float, require_interpolable, saturate
from interp.ops.vision.resampling import (
    WHOLE_AXIS,
    ResampleTable,
    Resampling,
    ResizedAxis,
    as_ratio,
    exact_ratio,
    proportional_sizes,
    scaled_size,
)
from interp.support.errors import InputError, ShapeError

_MAX_PROBED = 1024
"""The longest symbolic axis whose gradient is a GEMM. Longer ones get tables made for each run."""


@operator
class Resize(Resampling):
    """Resampling to given scales or sizes. Integer results are rounded to nearest, and saturate.

    With `scales`, the size of the result does not depend on `roi`, as in ONNX's shape inference.
    """

    axes: tuple[int, ...] | None = None
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"

    def infer(
        self,
        x: TensorType,
        roi: TensorType | None = None,
        scales: TensorType | None = None,
        sizes: TensorType | None = None,
    ) -> TensorType:
        require_interpolable(x, self.mode)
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
            found = "both" if sizes else "neither"
            raise ShapeError(f"needs either scales or sizes, but got {found}")
        resized = dict(zip(axes, after, strict=True))
        return x.with_shape(resized.get(axis, size) for axis, size in enumerate(x.shape))

    def _axes(self, rank: int) -> tuple[int, ...]:
        return checked_axes(self.axes or range(rank), rank)

    def _sized(self, before: Sequence[Dim], sizes: TensorType) -> list[Dim]:
        require_dtype(sizes, INT64, "sizes")
        require_shape(sizes, [len(before)], "sizes")
        wanted = [None] * len(before) if sizes.entries is None else sizes.as_dims()
        for size, length in zip(before, wanted, strict=True):
            if length not in (None, 0, size):
                require_at_least(size, 1, "an axis that is resized")
        after = [unknown_dim() if length is None else length for length in wanted]
        if self.keep_aspect_ratio_policy == "stretch":
            return after
        within = self.keep_aspect_ratio_policy == "not_larger"
        return proportional_sizes(before, after, within=within)

    def simplify(
        self, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, *_: Tensor | None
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
        y = x if self.mode == "nearest" else as_float(x)
        # Axes that shrink go first, which leaves less work for the others. Kernels keep this order.
        for axis in sorted(tables, key=lambda a: (len(tables[a].outside) > x.shape[a], -a)):
            taps = tables[axis].taps
            if self.mode == "nearest":
                y = y.take(xp.asarray(taps.indices[:, 0]), axis)
            else:
                y = taps.weighted_sum(y, axis)
        if self.mode != "nearest":
            y = saturate(np.rint(y) if is_integer(x.dtype) else y, x.dtype)
        for axis, table in tables.items():
            if table.outside.any():
                np.moveaxis(y, axis, 0)[xp.asarray(table.outside)] = self._extrapolated(x.dtype)
        return y

    def grad(
        self,
        out: Outputs,
        x: Tensor,
        roi: Tensor | None = None,
        scales: Tensor | None = None,
        sizes: Tensor | None = None,
    ) -> tuple[Tensor | None, ...]:
        # A filter's positions are rounded to fractions, so what moves them has no gradient.
        roi, scales = (t if t is not None and t.type.size != 0 else None for t in (roi, scales))
        dx, axes = out.grad.widened(), self._axes(x.rank)
        if 0 in dx.shape:
            return None, None, None
        for index, ratio in enumerate(self._known_ratios(x, dx, scales, sizes)):
            region = roi[index :: len(axes)] if self.crops and roi is not None else None
            scale = None if scales is None else scales[index : index + 1]
            dx = self._axis_gradient(dx, axes[index], x.shape[axes[index]], ratio, region, scale)
        return (dx, None, None) if self.mode == "nearest" else (dx,) if self.crops else (dx, None)

    def _known_ratios(
        self, x: Tensor, y: Tensor, scales: Tensor | None, sizes: Tensor | None
    ) -> Sequence[Fraction | None]:
        """Return the scale of each resized axis, or None where the run decides it."""
        axes = self._axes(x.rank)
        before: list[Any] = [x.shape[axis] for axis in axes]
        if scales is not None:
            known = scales.constant
            return [None] * len(axes) if known is None else self._ratios(before, known, None)
        if self.keep_aspect_ratio_policy == "stretch":
            return [exact_ratio(y.shape[axis], x.shape[axis]) for axis in axes]
        if sizes is None or sizes.constant is None or symbols_of(before):
            raise Undetermined
        return self._ratios(before, None, sizes.constant)

    def _axis_gradient(
        self,
        dy: Tensor,
        axis: int,
        size: Dim,
        ratio: Fraction | None,
        region: Tensor | None,
        scale: Tensor | None,
    ) -> Tensor:
        """Return the gradient through one axis, as cheaply as its known sizes allow."""
        length = dy.shape[axis]
        if ratio is not None and (region is None or region.constant is not None):
            (span,) = self._regions(None if region is None else region.constant, 1)
            if length == size and ratio == 1 and span == WHOLE_AXIS:
                return dy
            if ratio.denominator == 1 and self.repeats(ratio.numerator):
                repeats = dy.reshape(*dy.shape[:axis], size, ratio.numerator, *dy.shape[axis + 1 :])
                return repeats.sum(axis + 1)
            if isinstance(size, int) and isinstance(length, int):
                table = self.table(ResizedAxis(size, length, ratio, span))
                return _gradient_by_table(dy, axis, table, size)
        has_own_ratio = scale is not None or self.keep_aspect_ratio_policy == "stretch"
        if not has_own_ratio or (may_assume() and not assume_at_least(_MAX_PROBED, size)):
            raise Undetermined
        # Resizing an identity matrix gives each element's weight in each result.
        numbers, probe = arange(size), self.replace(axes=(0,), extrapolation_value=0.0)
        identity = numbers.unsqueeze(1).equals(numbers).astype(dy.dtype)
        matrix = probe(identity, region, scale, [length] if scale is None else None)
        return _gradient_by_matrix(dy, axis, matrix.reshape(length, size))

    def _extrapolated(self, dtype: DType) -> Array | str:
        return "" if dtype == STRING else saturate(np.array(self.extrapolation_value), dtype)

    def tables(
        self, shape: Sequence[int], roi: Array | None, scales: Array | None, sizes: Array | None
    ) -> dict[int, ResampleTable]:
        """Return the table of each axis that changes."""
        result: Any = self.infer(TensorType(FLOAT32, shape), *types_of(roi, scales, sizes)).shape
        axes = self._axes(len(shape))
        ratios = self._ratios([shape[axis] for axis in axes], scales, sizes)
        changes = {
            axis: ResizedAxis(shape[axis], result[axis], ratio, region)
            for axis, ratio, region in zip(axes, ratios, self._regions(roi, len(axes)), strict=True)
        }
        return {axis: self.table(s) for axis, s in changes.items() if not s.is_identity}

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
        common = min(ratios) if self.keep_aspect_ratio_policy == "not_larger" else max(ratios)
        return [common] * len(ratios)

    def _regions(self, roi: Array | None, count: int) -> list[tuple[Fraction, Fraction]]:
        if not self.crops or roi is None or not roi.size:
            return [WHOLE_AXIS] * count
        if not np.isfinite(roi).all():
            raise InputError(f"roi must be finite, but is {roi.tolist()}")
        ends = [as_ratio(end) for end in roi.astype(FLOAT64).tolist()]
        return list(zip(ends[:count], ends[count:], strict=True))


def _scaled(before: Sequence[Dim], scales: TensorType) -> list[Dim]:
    require_dtype(scales, FLOAT32, "scales")
    require_shape(scales, [len(before)], "scales")
    if scales.value is None:
        return [unknown_dim() for _ in before]
    factors = scales.value.tolist()
    if not all(0 < factor < math.inf for factor in factors):
        raise ShapeError(f"scales must be positive and finite, but are {factors}")
    return list(map(scaled_size, before, factors))


def _gradient_by_matrix(dy: Tensor, axis: int, matrix: Tensor) -> Tensor:
    """Multiply `dy` by `matrix`, each element's weight in each result, as [results, elements].

    A NaN or an infinity reaches only the elements that its result read, though 0 · ∞ is NaN.
    """
    lines = dy.swapaxes(axis, -1)
    is_finite = abs(lines) < math.inf
    others = (~is_finite).astype(dy.dtype) @ abs(matrix)
    return where(others > 0, lines @ matrix, where(is_finite, lines, 0) @ matrix).swapaxes(axis, -1)


def _gradient_by_table(dy: Tensor, axis: int, table: ResampleTable, size: int) -> Tensor:
    indices, weights = _transposed(table, size)
    weights = weights.reshape(*weights.shape, *[1] * (dy.rank - axis - 1))
    terms = dy.take(indices, axis) * weights.astype(dy.dtype)
    return where(terms.like(weights).equals(0), 0, terms).sum(axis)


def _transposed(table: ResampleTable, size: int) -> Taps:
    """Return the results that read each element, as [readers, size], padded with zero weights."""
    results, taps = np.nonzero(table.taps.weights * ~table.outside[:, None])
    order = np.argsort(table.taps.indices[results, taps], kind="stable")
    results, taps = results[order], taps[order]
    elements = table.taps.indices[results, taps]
    ranks = np.arange(len(elements)) - np.searchsorted(elements, elements)
    shape = (ranks.max(initial=-1) + 1, size)
    readers = Taps(np.zeros(shape, INT64), np.zeros(shape))
    readers.indices[ranks, elements] = results
    readers.weights[ranks, elements] = table.taps.weights[results, taps]
    return readers
