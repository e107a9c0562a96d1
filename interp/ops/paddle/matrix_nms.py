"""Matrix NMS, from Wang et al., "SOLOv2: Dynamic and Fast Instance Segmentation" (2020)."""

import numpy as np

from interp.ir.dtypes import INT64, Array
from interp.ir.types import TensorType
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.elementwise.functions import Exp
from interp.ops.layout.gather import Gather, GatherND
from interp.ops.layout.masks import Trilu
from interp.ops.layout.scatter import ScatterElements
from interp.ops.layout.selection import TopK
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank, require_shape, same_dtype
from interp.ops.tensor import Tensor, apply, where


@operator
class MatrixDecay(Operator):
    """Scores, each lowered by its box's overlaps with the better boxes of its class.

    Boxes are [batch, boxes, 4], and scores [batch, classes, boxes]. A score of -inf takes no part.
    """

    domain = "paddle"
    host_only = True

    sigma: float | None = None
    """The factor of a Gaussian decay. Without it the decay is linear."""
    pixel: int = 0
    """What is added to a box's sides: 1 if boxes include their last row and column."""

    def infer(self, boxes: TensorType, scores: TensorType) -> TensorType:
        require_float(scores, "scores")
        same_dtype(boxes, scores)
        require_rank(scores, 3, "scores")
        require_shape(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
        return scores

    def eval(self, boxes: Array, scores: Array) -> Array:
        # One class at a time, since most have far fewer candidates than the fullest.
        result = scores.copy()
        for image, label in np.argwhere((scores > -np.inf).sum(2) > 1):
            (chosen,) = np.nonzero(scores[image, label] > -np.inf)
            one_class = boxes[image, chosen][None], scores[image, label, chosen][None, None]
            result[image, label, chosen] = super().eval(*one_class)[0].ravel()
        return result

    def expand(self, boxes: Tensor, scores: Tensor) -> Tensor:
        most = Max()((scores > -np.inf).astype(INT64).sum(2).max(), 1)
        ranked, order = apply(TopK(), scores, Min()(most, scores.shape[2]).reshape(1))
        overlaps = Trilu()(self._overlaps(GatherND(batch_dims=1)(boxes, order.unsqueeze(3))), 1)
        worst = overlaps.max(2).unsqueeze(3)  # How far each better box is suppressed itself.
        if self.sigma is None:
            decay = where(worst < 1, (1 - overlaps) / (1 - worst), 1)
        else:
            decay = Exp()((worst * worst - overlaps * overlaps) * self.sigma)
        decayed = where(ranked > -np.inf, ranked * Min()(decay.min(2), ranked.like(1)), ranked)
        return ScatterElements(axis=2)(scores, order, decayed)

    def _overlaps(self, boxes: Tensor) -> Tensor:
        """Return the intersection over union of each pair. An inverted box has no area."""
        least, greatest = boxes.narrow(3, 0, 2), boxes.narrow(3, 2, 4)
        areas = where(_either(greatest < least), 0, self._area(greatest - least))
        first, second = least.unsqueeze(2), least.unsqueeze(3)
        first_end, second_end = greatest.unsqueeze(2), greatest.unsqueeze(3)
        shared = self._area(Min()(first_end, second_end) - Max()(first, second))
        apart = _either((first > second_end) | (second > first_end)) | shared.equals(0)
        return where(apart, 0, shared / (areas.unsqueeze(2) + areas.unsqueeze(3) - shared))

    def _area(self, sides: Tensor) -> Tensor:
        width, height = _pair(sides + self.pixel)
        return width * height


def _pair(x: Tensor) -> list[Tensor]:
    return [Gather(axis=-1)(x, index) for index in range(2)]


def _either(tests: Tensor) -> Tensor:
    across, down = _pair(tests)
    return across | down
