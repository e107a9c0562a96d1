"""Non-maximum suppression, over batches and classes."""

import numpy as np
import paddle

from tests.paddle.tables import NEW, append_op, case, given, uniform


def boxes(*shape):
    corners = uniform(0, 6, *shape, 2).array
    sizes = uniform(3, 8, *shape, 2, seed=1).array
    return given(np.concatenate([corners, corners + sizes], -1), free=range(len(shape)))


def scores(*shape, factors=1):
    """All are different, so that their order is certain."""
    count = np.prod(shape)
    values = np.random.default_rng(0).permutation(count).reshape(shape) / 128
    return given(values * np.reshape(factors, (-1, 1, 1)), free=[0, 2])


BOXES, SCORES = boxes(3, 12), scores(3, 3, 12)
FURTHER = [
    [BOXES, scores(3, 3, 12, factors=[1, 0, 1])],
    [BOXES, scores(3, 3, 12, factors=0)],
    [
        given(np.where(np.arange(12)[:, None] % 3, BOXES.array, BOXES.array[..., [2, 1, 0, 3]])),
        SCORES,
    ],
    [given(BOXES.array[:, [0, 0, 1, 1, 1, 2] * 2]), SCORES],
    [boxes(1, 30), scores(1, 3, 30)],
]
DEFAULTS = {
    "score_threshold": 0.1,
    "nms_top_k": -1,
    "keep_top_k": -1,
    "nms_threshold": 0.3,
    "normalized": True,
    "nms_eta": 1.0,
    "background_label": -1,
}


def multiclass(boxes, scores, counts=None, **changes):
    attributes = DEFAULTS | changes
    if paddle.__version__ == NEW:
        return paddle._C_ops.multiclass_nms3(boxes, scores, counts, *attributes.values())
    inputs = {"BBoxes": boxes, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    return append_op("multiclass_nms3", inputs, "Out Index NmsRoisNum", **attributes)


def matrix(boxes, scores, **changes):
    options = {"post_threshold": 0.2, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    return paddle.vision.ops.matrix_nms(boxes, scores, 0.1, return_index=True, **options | changes)


def suppressed(suppress, **changes):
    return case(lambda *inputs: suppress(*inputs, **changes), BOXES, SCORES, also=FURTHER)


CASES = {
    "multiclass": suppressed(multiclass),
    "multiclass_limits": suppressed(multiclass, nms_top_k=6, keep_top_k=5, background_label=1),
    "multiclass_pixels": suppressed(multiclass, normalized=False),
    "multiclass_boxes_by_class": case(
        lambda *inputs: multiclass(*inputs, keep_top_k=6),
        boxes(12, 3),
        given(scores(1, 12, 3).array[0] * 3, free=[0]),
        given([5, 7], "int32", free=[0]),
    ),
    "multiclass_adaptive": case(
        lambda *inputs: multiclass(*inputs, nms_threshold=0.8, nms_eta=0.8),
        BOXES,
        SCORES,
        refused="nms_eta",
    ),
    "matrix": suppressed(matrix),
    "matrix_limits": suppressed(matrix, nms_top_k=6, keep_top_k=5, background_label=1),
    "matrix_gaussian": suppressed(matrix, use_gaussian=True, gaussian_sigma=1.5, normalized=False),
}
