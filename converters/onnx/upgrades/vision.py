"""Older resampling and pooling of regions."""

import math
from collections.abc import Sequence

import numpy as np

from interp.ir.dtypes import FLOAT32
from interp.ops.attributes import make_operator
from interp.ops.tensor import Tensor, as_tensor, where
from interp.ops.vision.resize import Resize

from ..upgrade import Draft, upgrade

_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@upgrade("Upsample", before=7)
def _height_and_width_had_their_own_scales(node: Draft) -> None:
    if "scales" not in node.attributes:
        height, width = node.attributes.pop("height_scale"), node.attributes.pop("width_scale")
        node.attributes["scales"] = (1.0, 1.0, height, width)


@upgrade("Upsample", before=9)
def _scales_were_an_attribute(node: Draft) -> None:
    node.move_to_input("scales", 1, FLOAT32)


@upgrade("Upsample", before=math.inf)
def _upsample_became_resize(node: Draft) -> Tensor | Sequence[Tensor] | None:
    _modes_were_named_for_two_axes(node)
    return _resize_had_one_way_to_sample(node)


@upgrade("Resize", before=11)
def _resize_had_one_way_to_sample(node: Draft) -> Tensor:
    """It is asymmetric, and `nearest` rounds down on axes that grow and up on those that shrink."""
    x, scales = node.input(0), node.input(1)
    fixed = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    resize = make_operator(Resize, node.attributes | fixed)
    node.attributes.clear()
    if resize.mode != "nearest" or (scales.constant is not None and np.all(scales.constant >= 1)):
        return resize(x, None, scales)
    one = as_tensor(1.0)
    shrunk = resize.replace(nearest_mode="ceil")(x, None, where(scales < one, scales, one))
    return resize(shrunk, None, where(scales < one, one, scales))


@upgrade("GridSample", before=20)
def _modes_were_named_for_two_axes(node: Draft) -> None:
    if (mode := node.attributes.get("mode")) in _MODES:
        node.attributes["mode"] = _MODES[mode]


@upgrade("RoiAlign", before=16)
def _regions_were_not_shifted(node: Draft) -> None:
    node.attributes.setdefault("coordinate_transformation_mode", "output_half_pixel")
