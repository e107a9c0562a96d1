"""Non-maximum suppression, over batches and classes.

Each operator gives rows of (class, score, box), the index of each row's box, and each image's
number of rows. Along the way, a score of -inf marks a box that is discarded.
"""

import math
from typing import NamedTuple

import numpy as np

from interp.ir.dtypes import FLOAT32, INT32
from interp.ops.elementwise.arithmetic import Max, Min, Mod
from interp.ops.layout.gather import Gather, GatherND
from interp.ops.layout.scatter import ScatterElements
from interp.ops.layout.selection import Compress, NonZero, TopK
from interp.ops.paddle.matrix_nms import MatrixDecay
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor, apply, concat, where
from interp.ops.vision.nms import NonMaxSuppression
from interp.support.errors import UnsupportedError

from ..context import Context
from ..registry import desc, pir
from ..sizes import filled, positions, reshaped, shape_of, size_of
from .sampling import images_of


class _Detections(NamedTuple):
    """Vectors with an element for each detection."""

    image: Tensor
    label: Tensor
    score: Tensor
    box: Tensor
    """The box's row among all boxes of all images."""

    def results(self, boxes: Tensor, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        columns = [column.astype(boxes.dtype).unsqueeze(1) for column in (self.label, self.score)]
        rows = concat([*columns, Gather()(boxes.reshape(-1, 4), self.box)], 1)
        counts = images.unsqueeze(1).equals(self.image).astype(INT32).sum(1)
        return rows, self.box.astype(INT32).unsqueeze(1), counts

    def best(self, k: int, images: Tensor) -> "_Detections":
        """Keep the `k` best of each image, in their present order."""
        if k < 0:
            return self
        by_image = where(images.unsqueeze(1).equals(self.image), self.score, -math.inf)
        kept = (_mask_all_but_top_k(by_image, k) > -math.inf).astype(INT32).sum(0) > 0
        return _Detections(*(Compress(axis=0)(column, kept) for column in self))


def _top_k(scores: Tensor, k: int) -> list[Tensor]:
    """Return the `k` greatest along the last axis, or all if `k` < 0, and their indices."""
    size = size_of(scores, -1)
    return apply(TopK(), scores, size if k < 0 else Min()(size, k))


def _mask_all_but_top_k(scores: Tensor, k: int) -> Tensor:
    if k < 0:
        return scores
    values, places = _top_k(scores, k)
    nothing = filled(scores, -math.inf, shape_of(scores))
    return ScatterElements(axis=-1)(nothing, places, values)


def _candidates(scores: Tensor, threshold: float, k: int, background: int) -> Tensor:
    """Set to -inf the scores, as [images, classes, boxes], that are not candidates."""
    require_rank(scores.type, 3, "scores")
    foreground = ~positions(scores, 1).equals(background).unsqueeze(1)
    return _mask_all_but_top_k(where((scores > threshold) & foreground, scores, -math.inf), k)


def _columns(rows: Tensor) -> list[Tensor]:
    return [Gather(axis=1)(rows, column) for column in range(3)]


def _suppress(boxes: Tensor, scores: Tensor, overlap: float, normalized: bool) -> Tensor:
    """Return the kept boxes as rows of indices into `scores`. An inverted box overlaps nothing."""
    least, greatest = boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 4)
    greatest = where(greatest < least, least, greatest + (0 if normalized else 1))
    corners = concat([least, greatest], 2).astype(FLOAT32)
    limit, lowest = Max()(size_of(scores, 2), 1), np.finfo(FLOAT32).min
    return NonMaxSuppression()(corners, scores.astype(FLOAT32), limit, min(overlap, 1.0), lowest)


@desc("multiclass_nms3", outputs="Out Index NmsRoisNum", boxes="BBoxes")
@pir("multiclass_nms3", inputs="boxes scores rois_num")
def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    context: Context,
) -> tuple[Tensor, ...]:
    # Scores are [images, classes, boxes], or [boxes, classes] if each class has its own boxes.
    if nms_eta < 1 and nms_threshold > 0.5:
        raise UnsupportedError(f"has nms_eta={nms_eta:g}, and only a fixed threshold is supported")
    limits = score_threshold, nms_top_k, background_label
    if scores.rank != 2:
        images = positions(scores, 0)
        rows = _suppress(boxes, _candidates(scores, *limits), nms_threshold, normalized)
        image, label, box = _columns(rows)
        found = _Detections(image, label, GatherND()(scores, rows), image * size_of(boxes, 1) + box)
        return found.best(keep_top_k, images).results(boxes, images)

    require_shape(boxes.type, [*scores.shape, 4], "boxes")
    owners, ends = images_of(boxes, rois_num, context)
    images, classes, count = positions(ends, 0), size_of(scores, 1), size_of(scores, 0)
    by_image = where(images.unsqueeze(1, 2).equals(owners), scores.transpose(1, 0), -math.inf)
    by_class = _candidates(by_image, *limits).swapaxes(0, 1)
    label, image, box = _columns(
        _suppress(boxes.swapaxes(0, 1), by_class, nms_threshold, normalized)
    )
    _, order = _top_k(-((image * classes + label) * count + box), -1)
    image, label, box = (
        Gather()(column, order) for column in (image, label, box * classes + label)
    )
    found = _Detections(image, label, Gather()(scores.reshape(-1), box), box)
    return found.best(keep_top_k, images).results(boxes, images)


@desc("matrix_nms", outputs="Out Index RoisNum", boxes="BBoxes")
@pir("matrix_nms")
def matrix_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, ...]:
    # An image's rows come by falling score, whatever their class.
    decay = MatrixDecay(sigma=gaussian_sigma if use_gaussian else None, pixel=int(not normalized))
    decayed = decay(boxes, _candidates(scores, score_threshold, nms_top_k, background_label))
    count = size_of(scores, 2)
    flat = reshaped(decayed, size_of(scores, 0), size_of(scores, 1) * count)
    ranked, places = _top_k(flat, keep_top_k)
    kept = NonZero()(ranked > post_threshold).transpose(1, 0)
    image, place = Gather(axis=1)(kept, 0), GatherND()(places, kept)
    box = image * count + Mod()(place, count)
    found = _Detections(image, place / count, GatherND()(ranked, kept), box)
    return found.results(boxes, positions(scores, 0))
