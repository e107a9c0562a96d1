"""Non-maximum suppression (NMS)."""

from typing import Literal

import numpy as np

from interp.ir.dims import unknown_dim
from interp.ir.dtypes import INT64, Array
from interp.ir.types import TensorType
from interp.ops.arrays import widen
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    require_float,
    require_integer,
    require_rank,
    require_shape,
    require_single,
)
from interp.support.deadline import check_deadline
from interp.support.errors import InputError


@operator
class NonMaxSuppression(Operator):
    """The kept boxes as rows of [batch, class, box], by falling score and then by index.

    A score must exceed `score_threshold`, and a box is dropped if its overlap with one that is
    kept exceeds `iou_threshold`.
    """

    host_only = True

    center_point_box: Literal[0, 1] = 0

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        limit: TensorType | None = None,
        iou_threshold: TensorType | None = None,
        score_threshold: TensorType | None = None,
    ) -> TensorType:
        require_float(boxes, "boxes")
        require_float(scores, "scores")
        require_rank(scores, 3, "scores")
        require_shape(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
        for scalar, name, require_kind in (
            (limit, "max_output_boxes_per_class", require_integer),
            (iou_threshold, "iou_threshold", require_float),
            (score_threshold, "score_threshold", require_float),
        ):
            if scalar is not None:
                require_kind(scalar, name)
                require_single(scalar, name)
        return TensorType(INT64, (0 if limit is None else unknown_dim(), 3))

    def eval(
        self,
        boxes: Array,
        scores: Array,
        limit: Array | None = None,
        iou_threshold: Array | None = None,
        score_threshold: Array | None = None,
    ) -> Array:
        most = 0 if limit is None else limit.item()
        overlap = 0.0 if iou_threshold is None else iou_threshold.item()
        if not 0 <= overlap <= 1:
            raise InputError(f"iou_threshold must be within [0, 1], but is {overlap}")
        corners, scores = self._corners(widen(boxes)), widen(scores)
        eligible = ~np.isnan(scores) if score_threshold is None else scores > score_threshold.item()
        return self.select(corners, scores, eligible, most, overlap)

    def select(
        self, corners: Array, scores: Array, eligible: Array, most: int, overlap: float
    ) -> Array:
        """Run greedy NMS for each image and class. A backend may override this loop."""
        rows = []
        for batch, label in np.argwhere(eligible.any(axis=2)):
            candidates = np.flatnonzero(eligible[batch, label])
            ranked = candidates[np.argsort(-scores[batch, label, candidates], kind="stable")]
            kept = _greedy_nms(corners[batch], ranked, most, overlap)
            rows += [(batch, label, box) for box in kept]
        return np.array(rows, INT64).reshape(-1, 3)

    def _corners(self, boxes: Array) -> Array:
        """Return [batch, 4, boxes]: the two least coordinates, then the two greatest."""
        a, b = np.split(boxes.swapaxes(1, 2), 2, axis=1)
        if self.center_point_box:
            a, b = a - b / 2, a + b / 2
        return np.concatenate([np.minimum(a, b), np.maximum(a, b)], axis=1)


def _greedy_nms(corners: Array, ranked: Array, most: int, threshold: float) -> list[int]:
    kept: list[int] = []
    while ranked.size and len(kept) < most:
        check_deadline()
        kept.append(ranked[0])
        overlaps = _intersection_over_union(corners[:, ranked[:1]], corners[:, ranked[1:]])
        ranked = ranked[1:][~(overlaps > threshold)]  # Two empty boxes give NaN, and both stay.
    return kept


def _intersection_over_union(a: Array, b: Array) -> Array:
    shared = _area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    return shared / (_area(a[:2], a[2:]) + _area(b[:2], b[2:]) - shared)


def _area(least: Array, greatest: Array) -> Array:
    height, width = np.maximum(greatest - least, 0)
    return height * width
