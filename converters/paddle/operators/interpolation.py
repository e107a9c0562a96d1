"""Resizing by interpolation."""

from typing import Literal

import numpy as np

from interp.ir.dims import differ
from interp.ir.dtypes import FLOAT32, FLOAT64, INT64
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.layout.gather import Gather
from interp.ops.layout.reshape import Expand
from interp.ops.layout.slicing import Slice
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor, as_tensor, concat, where
from interp.ops.vision.resize import Resize
from interp.support.errors import ModelError

from ..arguments import Floats, IntArray
from ..channels import Layout, channels_back, channels_first
from ..context import Context
from ..registry import desc, pir
from ..sizes import joined, shape_of, up_to

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")
_FIRST_VERSIONS = [f"{method}_interp" for method in _METHODS]
_OVERSHOOT = 3 / 32
"""The negated cubic weight of an element at a distance of 1.5."""
_WHOLE = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32)
_EXACT = (*_WHOLE, 0.5, 0.25, 0.125)
"""Scales whose float32 reciprocals are not too small, so that no position falls short."""


@desc(
    *_FIRST_VERSIONS,
    *(f"{name}_v2" for name in _FIRST_VERSIONS),
    size="SizeTensor OutSize",
    scale_tensor="Scale",
    scale="scale",
    data_format="data_layout",
)
@pir(
    *_FIRST_VERSIONS,
    "interp_antialias",
    inputs="x OutSize SizeTensor Scale",
    size="SizeTensor OutSize",
    scale_tensor="Scale",
    scale="scale",
)
def interpolate(
    x: Tensor,
    *,
    size: IntArray | None = None,
    scale_tensor: Tensor | None = None,
    scale: Floats = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    interp_method: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"] = "bilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_format: Layout = "NCHW",
    context: Context,
) -> Tensor:
    require_rank(x.type, 3, "the input", or_more=True)
    x = channels_first(x, data_format)
    scales = _scales(x, scale_tensor, scale, context) if size is None else None
    if scales is not None:
        size = (shape_of(x, 2).astype(scales.dtype) * scales).astype(INT64)
    elif size is None:
        size = joined((out_d, out_h, out_w)[5 - x.rank :])
    require_shape(size.type, [x.rank - 2], "the size of the result")
    # The first versions use a scale only to find the size.
    is_first = context.name in _FIRST_VERSIONS and "data_layout" in context.operation.attributes
    if scales is not None and (align_corners or (is_first and not _are_among(scales, _WHOLE))):
        scales = None
    if interp_method == "nearest":
        y = _nearest(x, size, scales, align_corners)
    else:
        resize = _filter(interp_method, align_corners, align_mode, context)
        if resize.mode == "cubic" and not align_corners and not resize.antialias:
            x = _overshot(x, size)
        y = _resized(resize, x, size, scales)
    return channels_back(y, data_format)


def _scales(x: Tensor, tensor: Tensor | None, attribute: Floats, context: Context) -> Tensor | None:
    """Return a scale for each spatial axis, or None. An attribute that is not positive is unset."""
    if tensor is None:
        if not attribute or min(attribute) <= 0:
            return None
        tensor = as_tensor(np.array(attribute))
    if tensor.rank > 1:
        raise ModelError(f"needs a number or a vector as its scale, but has {tensor.type}")
    dtype = FLOAT64 if context.rules.samples_as_paddle_3 else FLOAT32
    return Expand()(tensor.astype(dtype), [x.rank - 2])


def _are_among(scales: Tensor, options: Floats) -> bool:
    return scales.constant is not None and bool(np.isin(scales.constant, options).all())


def _filter(method: str, align_corners: bool, align_mode: int, context: Context) -> Resize:
    antialias = context.name == "interp_antialias"
    if align_corners:
        coordinates = "align_corners"
    elif align_mode == 1 and method != "bicubic" and not antialias:
        coordinates = "asymmetric"
    elif method in ("linear", "trilinear") and context.rules.samples_as_paddle_3:
        coordinates = "half_pixel"
    else:
        coordinates = "pytorch_half_pixel"
    mode = "cubic" if method == "bicubic" else "linear"
    resize = Resize().replace(mode=mode, coordinate_transformation_mode=coordinates)
    if antialias:
        return resize.replace(antialias=True, exclude_outside=True, cubic_coeff_a=-0.5)
    return resize


def _overshot(x: Tensor, size: Tensor) -> Tensor:
    """Adjust `x` for a cubic resize to size 1, which Paddle samples half an element earlier."""
    for axis, length in enumerate(size.type.as_dims(), start=2):
        if length is None or not differ(length, 1):
            first = x.narrow(axis, 0, 1)
            slope = first - x.narrow(axis, 0, 2).narrow(axis, -1, 2)
            x += where(size.narrow(0, axis - 2, axis - 1).equals(1), slope * _OVERSHOOT, 0)
    return x


def _resized(resize: Resize, x: Tensor, size: Tensor, scales: Tensor | None) -> Tensor:
    if scales is None:
        return resize(x, None, None, joined([shape_of(x, 0, 2), size]))
    factors, narrow = scales.constant, scales.astype(FLOAT32)
    # ONNX finds the size in float32. A scale that it cannot hold is raised, and the excess cut off.
    is_held = scales.dtype == FLOAT32 or (
        factors is not None and np.all(narrow.constant == factors)
    )
    if not is_held:
        narrow *= 1 + 2.0**-23
    if factors is None or (factors.min() >= 1 and 1 < factors.max() < 2):
        narrow = where(_is_unchanged(x, size), as_tensor(1.0), narrow)
    y = resize(x, None, concat([np.ones(2, FLOAT32), narrow], 0))
    return y if is_held else Slice()(y, [0] * (x.rank - 2), size, range(2, x.rank))


def _is_unchanged(x: Tensor, size: Tensor) -> Tensor:
    """Return whether the size stays. Paddle then copies the input, whatever the scale."""
    return abs(size - shape_of(x, 2)).sum().equals(0)


def _nearest(x: Tensor, size: Tensor, scales: Tensor | None, align_corners: bool) -> Tensor:
    """Resize by truncating float32 positions, as Paddle does, even where they fall just short."""
    if scales is not None and _are_among(scales, _EXACT):
        resize = Resize(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return _resized(resize, x, size, scales)
    before = shape_of(x, 2)
    if align_corners:
        steps = (before - 1).astype(FLOAT32) / Max()(size - 1, 1).astype(FLOAT32)
    elif scales is None:
        steps = before.astype(FLOAT32) / size.astype(FLOAT32)
    else:
        steps = where(_is_unchanged(x, size), as_tensor(1.0), (1 / scales).astype(FLOAT32))
    for axis in reversed(range(x.rank - 2)):
        count, step, length = (vector.narrow(0, axis, axis + 1) for vector in (size, steps, before))
        places = up_to(count).astype(FLOAT32) * step + (0.5 if align_corners else 0)
        x = Gather(axis=axis + 2)(x, Min()(places.astype(INT64), length - 1))
    return x
