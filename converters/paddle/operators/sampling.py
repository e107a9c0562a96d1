"""Reading an image at computed positions."""

from typing import Literal

from interp.ir.dtypes import INT64
from interp.ops.elementwise.arithmetic import Max
from interp.ops.layout.gather import Gather
from interp.ops.reduction.cumulative import CumSum
from interp.ops.tensor import Tensor
from interp.ops.vision.grid import AffineGrid, GridSample
from interp.ops.vision.roi import RoiAlign

from ..arguments import IntArray
from ..context import Context
from ..registry import both, desc, pir
from ..sizes import END, positions, shape_of
from .unary import round_half_away


@desc("grid_sampler", outputs="Output")
@pir("grid_sample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
    context: Context,
) -> Tensor:
    if mode == "nearest" and not context.rules.samples_as_paddle_3:
        grid = _snapped(grid, x, align_corners)
    sample = GridSample(padding_mode=padding_mode, align_corners=align_corners)
    return sample.replace(mode=mode.removeprefix("bi"))(x, grid)


def _snapped(grid: Tensor, x: Tensor, align_corners: bool) -> Tensor:
    """Move each point to its nearest element, as Paddle 2 breaks ties: away from the first."""
    sizes = Gather()(shape_of(x), range(x.rank - 1, 1, -1)).astype(grid.dtype)
    middle = (sizes - 1) / 2
    reach = middle if align_corners else sizes / 2
    nearest = round_half_away((grid + 1) * reach - (reach - middle))
    return (nearest - middle) / Max()(reach, grid.like(0.5))


@both("affine_grid", outputs="Output")
def affine_grid(theta: Tensor, output_shape: IntArray, *, align_corners: bool = True) -> Tensor:
    return AffineGrid(align_corners=align_corners)(theta, output_shape)


def images_of(boxes: Tensor, counts: Tensor | None, context: Context) -> tuple[Tensor, Tensor]:
    """Return each box's image, by `counts` or else by LoD, and where each image's boxes end."""
    if counts is None:
        ends = context.offsets(boxes).narrow(0, 1, END)
    else:
        ends = CumSum()(counts.astype(INT64), 0)
    return (positions(boxes, 0).unsqueeze(1) >= ends).astype(INT64).sum(1), ends


@both("roi_align")
def roi_align(
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    context: Context,
) -> Tensor:
    align = RoiAlign(
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    return align(x, rois, images_of(rois, rois_num, context)[0])
