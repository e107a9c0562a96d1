"""Pooling regions of interest to a fixed size. Rows and columns are pooled one after the other."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, INT64, Array
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType
from interp.ops.arrays import in_float32
from interp.ops.control.tracing import deferred
from interp.ops.elementwise.arithmetic import Min
from interp.ops.elementwise.functions import Ceil, Floor, Sign
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_integer, require_rank, require_shape, same_dtype
from interp.ops.tensor import Tensor, full, where
from interp.ops.vision.interpolation import (
    Stencil,
    Taps,
    clipped,
    linear_taps,
    reduce_terms,
    stencil,
    weighted_terms,
)
from interp.support.deadline import interruptible
from interp.support.errors import InputError, ShapeError

MAX_COORDINATE = 1 << 22
"""The largest coordinate accepted, since a region's work grows with its size."""


def _pooled(x: TensorType, rois: TensorType, columns: int, bins: Sequence[int]) -> TensorType:
    require_float(x, "X")
    same_dtype(x, rois)
    require_rank(x, 4, "X")
    require_rank(rois, 2, "rois")
    require_shape(rois, (rois.shape[0], columns), "rois")
    if len(bins) != 2 or min(bins) < 1:
        raise ShapeError(f"the pooled height and width must be positive, but are {list(bins)}")
    for size in x.shape[2:]:
        require_at_least(size, 1, "each size of the image")
    return x.with_shape((rois.shape[0], x.shape[1], *bins))


def _checked_regions(corners: Array, images: Array, batch: int) -> list[tuple[int, Array]]:
    """Return each region's image, and its [start, end] for rows and then columns."""
    if (far := corners[~(np.abs(corners) <= MAX_COORDINATE)]).size:
        raise InputError(f"a region has the scaled coordinate {far[0]}, far from any image")
    if (missing := ~((images >= 0) & (images < batch))).any():
        raise InputError(f"the batch index {images[missing][0]} is outside [0, {batch - 1}]")
    return list(zip(images.astype(INT64).tolist(), corners[:, [[1, 3], [0, 2]]], strict=True))


def _pool_stencils(
    x: Tensor, images: Tensor, rows: Stencil, columns: Stencil, *, greatest: bool
) -> Tensor:
    """Pool each bin's samples, by stencils of [regions, bins, taps]."""
    crossed = [Stencil(*(t.unsqueeze(a) for t in each)) for each, a in ((rows, 2), (columns, 1))]
    images = where(images < 0, x.shape[0], images)  # Gather would count these from the end.
    terms = weighted_terms(x.widened(), crossed, images)
    return reduce_terms(terms, greatest=greatest).astype(x.dtype)


def _steps_up_to(counts: Tensor) -> Tensor:
    return arange(clipped(counts.max(), 1).astype(INT64))


@operator
class RoiAlign(Operator):
    """Pooling of regions, in which each bin pools a grid of bilinear samples.

    The mode `max` takes the greatest of the samples' weighted terms, as ONNX's test data does.
    """

    host_only = True

    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel"
    mode: Literal["avg", "max"] = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

    def infer(self, x: TensorType, rois: TensorType, images: TensorType) -> TensorType:
        y = _pooled(x, rois, 4, (self.output_height, self.output_width))
        require_integer(images, "batch_indices")
        require_shape(images, rois.shape[:1], "batch_indices")
        require_at_least(self.sampling_ratio, 0, "sampling_ratio")
        return y

    @in_float32
    def eval(self, x: Array, rois: Array, images: Array) -> Array:
        bins = (self.output_height, self.output_width)
        y = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
        regions = _checked_regions(rois * self.spatial_scale, images, len(x))
        padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])
        for result, (image, spans) in interruptible(zip(y, regions, strict=True)):
            rows, columns = map(self._taps, spans, bins, x.shape[2:])
            if rows.indices.size and columns.indices.size:
                left, right = columns.indices.min(), columns.indices.max()
                part = self._pool(padded[image, :, :, left : right + 1], rows, 1)
                result[...] = self._pool(part, Taps(columns.indices - left, columns.weights), 2)
        return y

    def _taps(self, span: Array, bins: int, size: int) -> Taps:
        """Return, for each bin, the two neighbours of each sample. The index `size` reads a 0."""
        if self.coordinate_transformation_mode == "half_pixel":
            start, end = span - 0.5
            extent = end - start
        else:
            start, extent = span[0], max(span[1] - span[0], 1)
        width = span.dtype.type(extent / bins)
        samples = self.sampling_ratio or max(math.ceil(width), 0)
        within = (np.arange(samples, dtype=span.dtype) + 0.5) * width / samples
        positions = start + np.arange(bins, dtype=span.dtype)[:, None] * width + within
        inside = (positions >= -1) & (positions <= size)
        # Samples off the image are 0. Those at the ends of a bin stand for all of them in a max.
        needed = inside.any(axis=0)
        needed[:1] = needed[-1:] = True
        indices, weights = linear_taps(positions[:, needed].clip(0, size - 1)).clamped(size)
        indices = np.where(inside[:, needed, None], indices, size)
        weights = weights / (samples if self.mode == "avg" else 1)
        return Taps(indices.reshape(bins, -1), weights.reshape(bins, -1))

    def _pool(self, x: Array, taps: Taps, axis: int) -> Array:
        return taps.weighted_sum(x, axis) if self.mode == "avg" else taps.weigh(x, axis).max(axis)

    def decompose(self, x: Tensor, rois: Tensor, images: Tensor) -> list[Tensor]:
        rows, columns = (
            deferred(partial(self._samples, axis, bins), rois, outputs=4)
            for axis, bins in ((1, self.output_height), (0, self.output_width))
        )
        return deferred(self._sampled, x, images, *rows, *columns)

    def _samples(self, axis: int, bins: int, rois: Tensor) -> list[Tensor]:
        """Return the bins' starts, their samples' spacing and count, and the samples' numbers."""
        wide = rois.widened()
        start, end = (wide[:, i, None, None] * self.spatial_scale for i in (axis, axis + 2))
        if self.coordinate_transformation_mode == "half_pixel":
            start, extent = start - 0.5, (end - 0.5) - (start - 0.5)
        else:
            extent = clipped(end - start, 1)
        width = extent / bins
        ratio = self.sampling_ratio
        count = full([1], ratio, width.dtype) if ratio else Ceil()(width)
        starts = start + width * np.arange(bins)[:, None]
        return [starts, width / clipped(count, 1), count, _steps_up_to(count)]

    def _sampled(self, x: Tensor, images: Tensor, *samples: Tensor) -> Tensor:
        rows = self._stencil(x.shape[2], *samples[:4])
        columns = self._stencil(x.shape[3], *samples[4:])
        return _pool_stencils(x, images, rows, columns, greatest=self.mode == "max")

    def _stencil(
        self, size: Dim, starts: Tensor, spacing: Tensor, count: Tensor, steps: Tensor
    ) -> Stencil:
        """Return the bins' taps. A region with few samples repeats its last, which a mean omits."""
        steps = steps.astype(count.dtype)
        positions = starts + (Min()(steps, count - 1) + 0.5) * spacing
        is_mean = self.mode == "avg"
        share = where(steps < count, 1 / count, 0) if is_mean else (count > 0).astype(count.dtype)
        share = where((positions >= -1) & (positions <= size), share, 0)
        indices, weights = stencil(clipped(positions, 0, size - 1)).clamped(size)
        indices = where(share.equals(0).unsqueeze(-1), -1, indices)
        shape = (*positions.shape[:2], 2 * positions.shape[2])
        return Stencil(indices.reshape(*shape), (weights * share.unsqueeze(-1)).reshape(*shape))


@operator
class MaxRoiPool(Operator):
    """Fast R-CNN's pooling, with regions and bins rounded to whole pixels. An empty bin is 0."""

    host_only = True

    pooled_shape: tuple[int, ...]
    spatial_scale: float = 1.0

    def infer(self, x: TensorType, rois: TensorType) -> TensorType:
        return _pooled(x, rois, 5, self.pooled_shape)

    @in_float32
    def eval(self, x: Array, rois: Array) -> Array:
        y = np.zeros((len(rois), x.shape[1], *self.pooled_shape), x.dtype)
        corners = rois[:, 1:] * self.spatial_scale
        rounded = np.trunc(corners + np.copysign(0.5, corners))
        regions = _checked_regions(rounded, rois[:, 0], len(x))
        for result, (image, spans) in interruptible(zip(y, regions, strict=True)):
            (rows, tall), (columns, wide) = map(_bins, spans, self.pooled_shape, x.shape[2:])
            greatest = x[image].take(rows, 1).max(1).take(columns, 2).max(2)
            np.copyto(result, greatest, where=tall[:, None] & wide)
        return y

    def decompose(self, x: Tensor, rois: Tensor) -> list[Tensor]:
        rows, columns = (deferred(partial(self._edges, i), x, rois, outputs=3) for i in (0, 1))
        return deferred(self._greatest, x, rois, *rows, *columns)

    def _edges(self, axis: int, x: Tensor, rois: Tensor) -> list[Tensor]:
        """Return where the bins start and stop, as `_bins` does, and their pixels' numbers."""
        corners = rois.widened()[:, 2 - axis :: 2, None] * self.spatial_scale
        corners = (Sign()(corners) * Floor()(abs(corners) + 0.5)).astype(FLOAT32)
        first, last, bins = corners[:, :1], corners[:, 1:], self.pooled_shape[axis]
        edges = clipped(last - first + 1, 1) / bins * np.arange(bins + 1)[:, None]
        starts, stops = (
            clipped(first + offsets, 0, x.shape[2 + axis]).astype(INT64)
            for offsets in (Floor()(edges[:, :-1]), Ceil()(edges[:, 1:]))
        )
        return [starts, stops, _steps_up_to(stops - starts)]

    def _greatest(self, x: Tensor, rois: Tensor, *edges: Tensor) -> Tensor:
        def pixels(starts: Tensor, stops: Tensor, steps: Tensor) -> Stencil:
            indices = clipped(Min()(starts + steps, stops - 1), 0)
            return Stencil(indices, (starts < stops).broadcast_to(*indices.shape))

        return _pool_stencils(x, rois[:, 0], pixels(*edges[:3]), pixels(*edges[3:]), greatest=True)


def _bins(span: Array, bins: int, size: int) -> tuple[Array, Array]:
    """Return each bin's pixels as [longest, bins], short bins repeating one, and which have any."""
    width = np.float32(max(span[1] - span[0] + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * width
    starts = (span[0] + np.floor(edges[:-1])).clip(0, size).astype(INT64)
    stops = (span[0] + np.ceil(edges[1:])).clip(0, size).astype(INT64)
    steps = np.arange(max((stops - starts).max(), 1))[:, None]
    return np.minimum(starts + steps, stops - 1), starts < stops
