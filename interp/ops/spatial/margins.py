"""Windows in a graph: as attributes, and as a Pad where attributes cannot say the padding."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from interp.ir.dims import Dim
from interp.ops.layout.pad import Pad
from interp.ops.layout.sizes import Range
from interp.ops.spatial.window import Axis, Window
from interp.ops.tensor import Tensor

Margins: TypeAlias = Sequence[tuple[Dim, Dim]]
"""What is added before and after each spatial axis."""


def overhang(axis: Axis) -> Dim:
    """How far the last window reaches past the input. It is negative if some input is left over."""
    return (axis.count - 1) * axis.stride + axis.span - axis.before - axis.size


def places_of(axis: Axis) -> Tensor:
    """Where each tap of each window lies in the padded input, as [kernel, count]."""
    taps, windows = Range()(0, axis.kernel, 1), Range()(0, axis.count, 1)
    return taps.unsqueeze(1) * axis.dilation + windows * axis.stride


def fixed(width: Dim) -> int:
    """The part of a width that an attribute can hold."""
    return max(width, 0) if isinstance(width, int) else 0


def spelled(window: Window, margins: Margins) -> dict[str, Any]:
    """The attributes for this window's steps and the fixed parts of `margins`."""
    return {
        "strides": tuple(axis.stride for axis in window),
        "dilations": tuple(axis.dilation for axis in window),
        "pads": tuple(fixed(pair[side]) for side in (0, 1) for pair in margins),
    }


def with_margins(x: Tensor, margins: Margins) -> Tensor:
    """Add zeros around the spatial axes. A negative width crops."""
    pads = [pair[side] for side in (0, 1) for pair in ((0, 0), (0, 0), *margins)]
    return Pad()(x, pads) if any(width != 0 for width in pads) else x


def prepared(x: Tensor, window: Window) -> tuple[Tensor, dict[str, Any]]:
    """An input and attributes with which a convolution has exactly these windows."""
    margins = [(axis.before, _end(axis)) for axis in window]
    rest = [(before - fixed(before), after - fixed(after)) for before, after in margins]
    return with_margins(x, rest), spelled(window, margins)


def _end(axis: Axis) -> Dim:
    """A convolution leaves less than a stride over by itself."""
    end = overhang(axis)
    return 0 if isinstance(end, int) and -axis.stride < end < 0 else end
