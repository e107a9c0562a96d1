"""Padding and cropping."""

from typing import Literal

import numpy as np

from interp.ir.dims import Dim, maximum, minimum, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import assume_at_least, require_at_least, require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import array_module
from interp.ops.gradients import Outputs
from interp.ops.layout.base import Movement, all_known, zero_of
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axes, require_integer, require_single, same_dtype, types_of
from interp.ops.tensor import Tensor, where


@operator
class Pad(Movement):
    """Padding. A negative pad crops first, so what it removes is not reflected or wrapped."""

    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"

    def widths(
        self, x: TensorType, pads: TensorType, axes: TensorType | None = None
    ) -> list[tuple[Dim, Dim]]:
        """Return the pads before and after each axis. Raise `Undetermined` if data decides them."""
        pairs = map(all_known, _pads_by_axis(x, pads, axes))
        return [(before, after) for before, after in pairs]

    def infer(
        self,
        x: TensorType,
        pads: TensorType,
        value: TensorType | None = None,
        axes: TensorType | None = None,
    ) -> TensorType:
        same_dtype(x, value)
        if value is not None and self.mode == "constant":
            require_single(value, "constant_value")
        pairs = zip(x.shape, _pads_by_axis(x, pads, axes), strict=True)
        return x.with_shape(self._padded_size(size, *pair) for size, pair in pairs)

    def _padded_size(self, size: Dim, before: Dim | None, after: Dim | None) -> Dim:
        if before is None or after is None:
            return unknown_dim()
        padded = before + size + after
        require_at_least(padded, 0, f"a size of {size}, padded by {before} and {after},")
        if self.mode != "constant":
            kept = minimum(before, 0) + size + minimum(after, 0)
            require_at_least(kept, minimum(padded, 1), f"the size to pad in mode {self.mode}")
        return padded

    def eval(
        self, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None
    ) -> Array:
        widths = np.array(self.widths(*types_of(x, pads, axes)), np.int64)
        if self.mode == "constant":
            fill = zero_of(x.dtype) if value is None else value.reshape(())
            return _pad_constant(x, widths.tolist(), fill)
        for axis, (before, after) in enumerate(widths.tolist()):
            if before or after:
                x = np.take(x, self._sources(x, axis, before, after), axis)
        return x

    def _sources(self, x: Array, axis: int, before: int, after: int) -> Array:
        """Return the index in `x` of each position along the padded axis."""
        first, kept = max(-before, 0), min(before, 0) + x.shape[axis] + min(after, 0)
        positions = array_module(x).arange(-max(before, 0), kept + max(after, 0))
        if self.mode == "wrap":
            return first + positions % kept
        if self.mode == "edge" or kept == 1:
            return first + positions.clip(0, kept - 1)
        period = 2 * (kept - 1)
        return first + np.minimum(positions % period, -positions % period)

    def grad(
        self,
        out: Outputs,
        x: Tensor,
        pads: Tensor,
        value: Tensor | None = None,
        axes: Tensor | None = None,
    ) -> tuple[Tensor, None, Tensor | None]:
        dx, widths = out.grad, self.widths(*types_of(x, pads, axes))
        for axis, pair in enumerate(widths):
            if pair != (0, 0):
                dx = self._unpadded(dx, axis, x.shape[axis], *pair)
        if self.mode != "constant":
            return dx, None, None
        margins = self(x.zeros_like(), pads, x.like(1), axes)
        return dx, None, where(margins.equals(0), 0, out.grad).sum()

    def _unpadded(self, grad: Tensor, axis: int, size: Dim, before: Dim, after: Dim) -> Tensor:
        if self.mode != "constant":
            sources = self(arange(size), [before, after])
            return GatherGradient(axis=axis)(grad, sources, size)
        if assume_at_least(before, 0) and assume_at_least(after, 0):
            return grad.narrow(axis, before, before + size)
        return pad_to(grad, axis, -before, size)

    def simplify(self, x: Tensor, pads: Tensor, *rest: Tensor | None) -> Tensor | None:
        return x if pads.constant is not None and not pads.constant.any() else None

    def track(
        self, x: TensorType, pads: TensorType, value: TensorType | None = None, *axes: TensorType
    ) -> Array:
        # Entries are objects, like strings, so the default fill would be "" and not 0.
        return super().track(x, pads, value or TensorType.of(zero_of(x.dtype)), *axes)


def pad_to(x: Tensor, axis: int, start: Dim, size: Dim) -> Tensor:
    """Zero-pad `axis` to `size`, with `x` at `start`."""
    pads: list[Dim] = [0] * (2 * x.rank)
    pads[axis % x.rank :: x.rank] = start, size - start - x.shape[axis]
    return Pad()(x, pads)


def _pads_by_axis(
    x: TensorType, pads: TensorType, axes: TensorType | None
) -> list[tuple[Dim | None, Dim | None]]:
    for given in filter(None, (pads, axes)):
        require_integer(given, "pads and axes")
    count = x.rank if axes is None else axes.size
    require_equal(pads.size, 2 * count, "the number of pads and twice that of the axes")
    chosen = range(x.rank) if axes is None else axes.as_ints()
    if chosen is None:
        return [(None, None)] * x.rank
    amounts = [None] * 2 * len(chosen) if pads.entries is None else pads.as_dims()
    pairs = zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True)
    by_axis = dict(zip(checked_axes(chosen, x.rank), pairs, strict=True))
    return [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]


def _pad_constant(x: Array, widths: list[list[int]], fill: Array) -> Array:
    shape, source, target = [], [], []
    for size, (before, after) in zip(x.shape, widths, strict=True):
        kept = max(min(before, 0) + size + min(after, 0), 0)
        shape.append(before + size + after)
        source.append(slice(max(-before, 0), max(-before, 0) + kept))
        target.append(slice(max(before, 0), max(before, 0) + kept))
    result: Array = array_module(x).full(shape, fill, x.dtype)
    result[tuple(target)] = x[tuple(source)]
    return result


@operator
class CenterCropPad(Operator):
    """Centred cropping or padding. Of an odd number of elements, the extra one is at the end."""

    axes: tuple[int, ...] | None = None

    def _axes(self, rank: int) -> tuple[int, ...]:
        return checked_axes(range(rank) if self.axes is None else self.axes, rank)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        require_integer(shape, "the shape")
        axes = self._axes(x.rank)
        require_equal(shape.size, len(axes), "the numbers of sizes and of axes")
        sizes = [unknown_dim() for _ in axes] if shape.entries is None else shape.as_shape()
        for axis, size in zip(axes, sizes, strict=True):
            x = x.with_dim(axis, size)
        return x

    def expand(self, x: Tensor, shape: Tensor) -> Tensor:
        axes, sizes = self._axes(x.rank), all_known(shape.type.as_dims())
        growth = [size - x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
        before = [maximum(extra, 0) // 2 - maximum(-extra, 0) // 2 for extra in growth]
        after = [extra - first for extra, first in zip(growth, before, strict=True)]
        return Pad()(x, before + after, None, axes)
