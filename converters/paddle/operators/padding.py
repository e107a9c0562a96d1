"""Padding. Paddle lists the amounts in pairs, of what goes before an axis and what after."""

from collections.abc import Sequence
from typing import Literal

from interp.ops.layout.gather import Gather
from interp.ops.layout.pad import Pad
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor

from ..arguments import IntArray, Scalar
from ..channels import Layout, is_last
from ..registry import both, desc, pir

_MODES = {"replicate": "edge", "circular": "wrap"}


def _padded(
    x: Tensor, pairs: Tensor, axes: Sequence[int], mode: str, value: Tensor | None
) -> Tensor:
    require_shape(pairs.type, [2 * len(axes)], "paddings")
    pads = Gather()(pairs, [2 * index + side for side in (0, 1) for index in range(len(axes))])
    fill = None if value is None or mode != "constant" else value.astype(x.dtype)
    return Pad().replace(mode=_MODES.get(mode, mode))(x, pads, fill, axes)


def _spatial_axes(x: Tensor, count: int, layout: Layout) -> range:
    require_rank(x.type, count + 2, "the input")
    return range(1, count + 1) if is_last(layout) else range(2, count + 2)


@both("pad", inputs="x pad_value")
def pad(x: Tensor, *, paddings: IntArray, pad_value: Scalar | None = None) -> Tensor:
    return _padded(x, paddings, range(x.rank), "constant", pad_value)


@desc("pad2d")
def pad2d(
    x: Tensor,
    paddings: IntArray,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: Scalar | None = None,
    data_format: Layout = "NCHW",
) -> Tensor:
    return _padded(x, paddings, _spatial_axes(x, 2, data_format), mode, pad_value)


@desc("pad3d", pad_value="value")
@pir("pad3d")
def pad3d(
    x: Tensor,
    paddings: IntArray,
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: Scalar | None = None,
    data_format: Layout = "NCDHW",
) -> Tensor:
    # Unlike pad and pad2d, it lists the last axis first.
    return _padded(x, paddings, _spatial_axes(x, 3, data_format)[::-1], mode, pad_value)
