"""Making, encoding and decoding the boxes of detectors. A box is (left, top, right, bottom)."""

import math
from typing import Literal

import numpy as np

from interp.ops.elementwise.activations import Sigmoid
from interp.ops.elementwise.arithmetic import Clip, Max, Min
from interp.ops.elementwise.functions import Exp, Log
from interp.ops.layout.gather import Gather
from interp.ops.layout.reshape import Expand
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor, as_tensor, concat, where
from interp.support.errors import ModelError

from ..arguments import Floats, Ints
from ..registry import both, desc, pir
from ..sizes import joined, positions, reshaped, shape_of, size_of


def _width_and_height(x: Tensor) -> Tensor:
    require_rank(x.type, 4, "an image")
    return Gather()(shape_of(x), [3, 2]).astype(x.dtype)


def _cells(x: Tensor) -> Tensor:
    """Return the column and the row of each cell of a feature map, as [rows, columns, 2]."""
    lines = positions(x, 3), positions(x, 2).unsqueeze(1)
    planes = [Expand()(line, shape_of(x, 2)).unsqueeze(2) for line in lines]
    return concat(planes, 2).astype(x.dtype)


def _split_pairs(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.narrow(-1, 0, 2), boxes.narrow(-1, 2, 4)


@both("yolo_box", outputs="Boxes Scores")
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: Ints,
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Decode YOLO's boxes and scores. Those below the confidence threshold are all zeros."""
    count, depth, grid = len(anchors) // 2, 5 + class_num, _width_and_height(x)
    require_shape(x.type, [x.shape[0], count * (depth + iou_aware), *x.shape[2:]], "the input")
    require_shape(img_size.type, [x.shape[0], 2], "the images' sizes")
    batch, first = size_of(x, 0), count * iou_aware
    heads = reshaped(x.narrow(1, first, first + count * depth), batch, count, depth, shape_of(x, 2))
    heads = heads.transpose(0, 1, 3, 4, 2)
    confidence = Sigmoid()(heads.narrow(4, 4, 5))
    if iou_aware:
        overlap = Sigmoid()(x.narrow(1, 0, count)).unsqueeze(4)
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor

    image = Gather(axis=1)(img_size, [1, 0]).astype(x.dtype).unsqueeze(1, 2, 3)
    shift, growth = _split_pairs(heads)
    centre = (_cells(x) + Sigmoid()(shift) * scale_x_y - (scale_x_y - 1) / 2) * image / grid
    priors = np.array(anchors, x.dtype).reshape(count, 1, 1, 2)
    half = Exp()(growth) * priors * image / (grid * downsample_ratio) / 2
    least, greatest = centre - half, centre + half
    if clip_bbox:
        least, greatest = Max()(least, x.like(0)), Min()(greatest, image - 1)

    def listed(values: Tensor, columns: int) -> Tensor:
        rows = size_of(x, 2) * size_of(x, 3) * count
        return reshaped(where(confidence < conf_thresh, 0, values), batch, rows, columns)

    scores = confidence * Sigmoid()(heads.narrow(4, 5, depth))
    return listed(concat([least, greatest], 4), 4), listed(scores, class_num)


@desc("prior_box", outputs="Boxes Variances", x="Input")
@pir("prior_box")
def prior_box(
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise ModelError(f"has {len(min_sizes)} min_sizes, but {len(max_sizes)} max_sizes")
    stretches = [math.sqrt(ratio) for ratio in _distinct_ratios(aspect_ratios, flip)]
    sizes: list[tuple[float, float]] = []
    for index, size in enumerate(min_sizes):
        shapes = [(size * stretch, size / stretch) for stretch in stretches]
        if max_sizes:
            side = math.sqrt(size * max_sizes[index])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        sizes += shapes
    extent = _width_and_height(image).astype(x.dtype)
    step = (
        np.array([step_w, step_h], x.dtype) if step_w and step_h else extent / _width_and_height(x)
    )
    centre, half = ((_cells(x) + offset) * step).unsqueeze(2), np.array(sizes, x.dtype) / 2
    boxes = concat([(centre - half) / extent, (centre + half) / extent], 3)
    spread = Expand()(np.array(variances, x.dtype), joined([shape_of(boxes, 0, 3), 1]))
    return Clip()(boxes, x.like(0), x.like(1)) if clip else boxes, spread


def _distinct_ratios(given: Floats, flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - earlier) >= 1e-6 for earlier in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


@desc("box_coder", outputs="OutputBox", priors="PriorBox", spread="PriorBoxVar", target="TargetBox")
@pir("box_coder", inputs="priors spread target")
def box_coder(
    *,
    priors: Tensor,
    target: Tensor,
    spread: Tensor | None = None,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Floats = (),
) -> Tensor:
    """Encode or decode boxes. Unnormalised ones are in pixels, last row and column included."""
    encodes, pixel = code_type == "encode_center_size", 0 if box_normalized else 1
    require_shape(priors.type, [priors.shape[0], 4], "the priors")
    require_shape(target.type, [*target.shape[: 1 if encodes else 2], 4], "the target")
    if spread is None:
        spread = as_tensor(np.array([variance or (1,) * 4], priors.dtype))
    if axis == 1 and not encodes:
        priors, spread = priors.unsqueeze(1), spread.unsqueeze(1)
    least, greatest = _split_pairs(priors)
    size = greatest - least + pixel
    centre = least + size / 2
    if encodes:
        least, greatest = _split_pairs(target.unsqueeze(1))
        shift = ((least + greatest) / 2 - centre) / size
        return concat([shift, Log()(abs((greatest - least + pixel) / size))], 2) / spread
    shift, growth = _split_pairs(target * spread)
    centre, half = shift * size + centre, Exp()(growth) * size / 2
    return concat([centre - half, centre + half - pixel], 2)
