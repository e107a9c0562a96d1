"""The geometry that convolutions and pools share."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from interp.ir.dims import Dim, Shape, ceil_div, maximum, minimum
from interp.ir.dtypes import Array
from interp.ir.guards import require_at_least
from interp.ops.arrays import array_module, sum_dtype, zeros_like
from interp.ops.layout.pad import Pad
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor
from interp.support.deadline import interruptible
from interp.support.errors import ShapeError


class Axis(NamedTuple):
    """Windows along one axis. Tap `t` of window `i` is at `i * stride + t * dilation - before`."""

    size: Dim
    kernel: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    """The padding at the end. With `ceil_mode` the last window may overhang even that."""
    count: Dim  # type: ignore[assignment]  # It hides `tuple.count`.
    """The size of the output."""

    @property
    def span(self) -> Dim:
        """The number of elements from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> Dim:
        """How far the last window reaches past the input: negative if some input is left over."""
        return (self.count - 1) * self.stride + self.span - self.before - self.size

    def transposed(self) -> "Axis":
        """Return the same taps, with the roles of input and output exchanged."""
        return self._replace(size=self.count, count=self.size)

    def taps(self: Any) -> Iterator[tuple[int, slice, slice]]:
        """Yield, for concrete sizes, each tap, the windows where it meets the input, and where."""
        for tap in interruptible(self._candidate_taps()):
            offset = tap * self.dilation - self.before
            first = max(0, -(offset // self.stride))
            last = min(self.count - 1, (self.size - 1 - offset) // self.stride)
            if first <= last:
                start, end = first * self.stride + offset, last * self.stride + offset
                yield tap, slice(first, last + 1), slice(start, end + 1, self.stride)

    def taps_inside(self) -> Array:
        """Return how many taps of each window meet the input, as floats. Sizes are concrete."""
        firsts, ends = self._tap_ranges()
        return np.maximum(ends - firsts, 0).astype(np.float64)

    def _tap_ranges(self: Any) -> tuple[Array, Array]:
        """Return each window's first tap that meets the input, and the one after its last."""
        reach = self.before + self.size + self.span + self.dilation + (self.count + 1) * self.stride
        windows = np.arange(self.count, dtype=np.int64 if reach < 2**62 else object)
        starts = windows * self.stride - self.before
        firsts, ends = -(starts // self.dilation), -((starts - self.size) // self.dilation)
        return np.maximum(firsts, 0), np.minimum(ends, self.kernel)

    def _candidate_taps(self: Any) -> Sequence[int]:
        """Return the taps to visit. Most of a very long kernel meets only padding."""
        if self.kernel <= self.size * self.count:
            return range(self.kernel)
        return sorted(set().union(*map(range, *self._tap_ranges()))) if self.size else ()


Window: TypeAlias = tuple[Axis, ...]


def output_shape(window: Window) -> Shape:
    return tuple(axis.count for axis in window)


class Windowed(Operator):
    """An operator that slides a window over [batch, channels, *spatial]."""

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: tuple[int, ...] | None = None
    kernel_shape: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def slide(self, sizes: Shape, kernel: Sequence[Dim], *, ceil_mode: bool = False) -> Window:
        return tuple(self._counted(axis, ceil_mode) for axis in self.declared(sizes, kernel))

    def declared(self, sizes: Shape, kernel: Sequence[Dim]) -> Window:
        """Return the window as the attributes state it: `auto_pad` unresolved, and counts of 0."""
        rank = len(sizes)
        if len(kernel) != rank:
            raise ShapeError(f"the kernel has {len(kernel)} spatial axes, but the input has {rank}")
        for taps in kernel:
            require_at_least(taps, 1, "each size of the kernel")
        strides = per_axis(self.strides, rank, "strides", least=1)
        dilations = per_axis(self.dilations, rank, "dilations", least=1)
        pads = per_axis(self.pads, 2 * rank, "pads", least=0)
        if self.auto_pad != "NOTSET" and any(pads):
            raise ShapeError(f"pads {list(pads)} cannot be combined with auto_pad={self.auto_pad}")
        return tuple(
            Axis(sizes[i], kernel[i], strides[i], dilations[i], pads[i], pads[rank + i], count=0)
            for i in range(rank)
        )

    def share_padding(self, axis: Axis, total: Dim, count: Dim) -> Axis:
        """Split `total` evenly. The odd one goes to the end for SAME_UPPER, else to the start."""
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return axis._replace(before=before, after=total - before, count=count)

    def _counted(self, axis: Axis, ceil_mode: bool) -> Axis:
        if self.auto_pad.startswith("SAME"):
            count = ceil_div(axis.size, axis.stride)
            total = maximum((count - 1) * axis.stride + axis.span - axis.size, 0)
            return self.share_padding(axis, total, count)
        padded = axis.before + axis.size + axis.after
        # The specification's sizes for VALID are the same with and without ceil_mode.
        overhang = axis.stride - 1 if ceil_mode and self.auto_pad == "NOTSET" else 0
        if axis.size != 0:
            require_at_least(padded, axis.span - overhang, "to hold a window, the padded size")
        count = (padded + overhang - axis.span) // axis.stride + 1
        if ceil_mode:  # Windows that would start past the end of the input are dropped.
            count = minimum(count, ceil_div(axis.before + axis.size, axis.stride))
        return axis._replace(count=maximum(count, 0) if axis.size == 0 else count)


def per_axis(given: Sequence[int] | None, length: int, name: str, *, least: int) -> Sequence[int]:
    """Check an attribute of `length` entries, which default to `least`."""
    if not given:
        return (least,) * length
    if len(given) != length or min(given) < least:
        raise ShapeError(f"{name} must be {length} values of {least} or more, but is {list(given)}")
    return given


def unfold(x: Array, window: Window) -> Array:
    """Return each window's taps as [batch, channels, *kernel, *counts] (im2col). Pads are 0."""
    kernel = (axis.kernel for axis in window)
    columns = zeros_like(x, (*x.shape[:2], *kernel, *output_shape(window)))
    for tap, windows, positions in _taps(window):
        columns[..., *tap, *windows] = x[..., *positions]
    return columns


def fold(columns: Array, window: Window) -> Array:
    """Add each tap of each window to the element that it lies on (col2im)."""
    sizes = (axis.size for axis in window)
    dtype = sum_dtype(columns.dtype, math.prod(columns.shape[2 : 2 + len(window)]))
    image: Array = array_module(columns).zeros((*columns.shape[:2], *sizes), dtype)
    for tap, windows, positions in _taps(window):
        image[..., *positions] += columns[..., *tap, *windows]
    return image.astype(columns.dtype, copy=False)


def _taps(window: Window) -> Iterator[Iterator[tuple[Any, ...]]]:
    """Yield `Axis.taps` for all axes together."""
    combinations = interruptible(product(*(axis.taps() for axis in window)))
    return (zip(*taps, strict=True) for taps in combinations)


Padding: TypeAlias = Sequence[tuple[Dim, Dim]]
"""The widths that are added before and after each spatial axis."""


def tap_positions(axis: Axis) -> Tensor:
    """Return where each tap of each window lies in the padded input, as [kernel, count]."""
    taps, windows = arange(axis.kernel), arange(axis.count)
    return taps.unsqueeze(1) * axis.dilation + windows * axis.stride


def static_part(width: Dim) -> int:
    """Return the part of a width that an attribute can hold."""
    return max(width, 0) if isinstance(width, int) else 0


def window_attributes(window: Window, padding: Padding) -> dict[str, Any]:
    """Return strides, dilations, and the static part of `padding` as pads."""
    return {
        "strides": tuple(axis.stride for axis in window),
        "dilations": tuple(axis.dilation for axis in window),
        "pads": tuple(static_part(pair[side]) for side in (0, 1) for pair in padding),
    }


def pad_spatial(x: Tensor, padding: Padding) -> Tensor:
    """Add zeros around the spatial axes. A negative width crops."""
    pads = [pair[side] for side in (0, 1) for pair in ((0, 0), (0, 0), *padding)]
    return Pad()(x, pads) if any(width != 0 for width in pads) else x


def padded_for(x: Tensor, window: Window) -> tuple[Tensor, dict[str, Any]]:
    """Return an input and attributes with which a convolution has exactly these windows."""
    padding = [(axis.before, _end(axis)) for axis in window]
    rest = [(before - static_part(before), after - static_part(after)) for before, after in padding]
    return pad_spatial(x, rest), window_attributes(window, padding)


def _end(axis: Axis) -> Dim:
    """Return the padding at the end. A convolution drops less than a stride by itself."""
    end = axis.overhang
    return 0 if isinstance(end, int) and -axis.stride < end < 0 else end
