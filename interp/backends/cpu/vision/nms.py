"""NonMaxSuppression: its definition, with the loop as a kernel."""

from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Int64s,
    Size,
    elements,
    helper,
    kernel,
)
from interp.backends.cpu.launch.native_run import Workers
from interp.backends.cpu.memory import dense_array
from interp.ir.dtypes import FLOAT32, INT64, Array
from interp.ops.vision.nms import NonMaxSuppression

_UNSTARTED, _FINISHED = -1, -2
_WORK_PER_CALL, _WORK_PER_BOX, _WORK_PER_CANDIDATE = 1 << 21, 16, 32
"""In comparisons of boxes: a call's budget, what each box adds to it, and the cost of a pop."""


def native_nms(op: NonMaxSuppression, workers: Workers) -> NonMaxSuppression:
    return _NativeNms(**op.set_attributes(), workers=workers)


class _NativeNms(NonMaxSuppression):
    name = NonMaxSuppression.name

    workers: Workers

    def select(
        self, corners: Array, scores: Array, eligible: Array, most: int, overlap: float
    ) -> Array:
        if (corners.dtype, scores.dtype) != (FLOAT32, FLOAT32):
            return super().select(corners, scores, eligible, most, overlap)
        images, classes, boxes = scores.shape
        limit = min(max(most, 0), boxes)
        kept = np.empty((images, classes, limit), INT64)
        counts, last = np.zeros((images, classes), INT64), np.full(images * classes, _UNSTARTED)
        inputs = dense_array(corners.swapaxes(1, 2)), scores, eligible, np.array(overlap, FLOAT32)
        arguments = NmsArguments(kept, counts, last, *inputs, classes, boxes, limit)
        while (last != _FINISHED).any():
            self.workers.launch(suppress, arguments, counts.size, scratch=8 * boxes)
        image, label, rank = np.nonzero(np.arange(counts.max(initial=0)) < counts[..., None])
        return np.stack([image, label, kept[image, label, rank]], axis=1)


class NmsArguments(NamedTuple):
    kept: Int64s
    """The selected boxes, as [images, classes, limit]."""
    counts: Int64s
    last: Int64s
    """For each task the last box that it visited, `_UNSTARTED` or `_FINISHED`."""
    corners: Address
    """Float32 [images, boxes, 4]: the two least coordinates, then the two greatest."""
    scores: Address
    eligible: Address
    """Booleans, shaped [images, classes, boxes] like the float32 scores."""
    threshold: Floats
    classes: Size
    boxes: Size
    limit: Size


@kernel
def suppress(n: NmsArguments, task: int, scratch: int) -> int:
    """Run greedy NMS on one class of one image, resuming after the box `last[task]`.

    The work is quadratic, so a call does only a part, and a run can stop between calls.
    Candidates are kept in a heap, in scratch memory, since few of them may ever be visited.
    """
    last = n.last[task]
    if last == _FINISHED:
        return 0
    corners = elements(n.corners + 16 * n.boxes * (task // n.classes), np.float32)
    scores = elements(n.scores + 4 * n.boxes * task, np.float32)
    eligible = elements(n.eligible + n.boxes * task, np.uint8)
    heap, size = elements(scratch, np.int64), 0
    for box in range(n.boxes):
        heap[size] = box
        size += eligible[box] != 0 and (last == _UNSTARTED or _precedes(scores, last, box))
    for place in range(size // 2 - 1, -1, -1):
        _sift_down(heap, size, scores, place, heap[place])
    first, count, work = task * n.limit, n.counts[task], _WORK_PER_CALL + _WORK_PER_BOX * n.boxes
    while size and count < n.limit and work > 0:
        box, size = heap[0], size - 1
        last, work = box, work - count - _WORK_PER_CANDIDATE
        _sift_down(heap, size, scores, 0, heap[size])
        for other in range(first, first + count):
            if _iou(corners, 4 * n.kept[other], 4 * box) > n.threshold[0]:
                break
        else:
            n.kept[first + count] = box
            count += 1
    n.counts[task], n.last[task] = count, last if size and count < n.limit else _FINISHED
    return 0


@helper
def _sift_down(heap: Int64s, size: int, scores: Floats, place: int, box: int) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _precedes(scores, heap[child + 1], heap[child])
        if _precedes(scores, box, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = box


@helper
def _precedes(scores: Floats, a: int, b: int) -> bool:
    return (scores[a] > scores[b]) | ((scores[a] == scores[b]) & (a < b))


@helper
def _iou(c: Floats, a: int, b: int) -> Any:
    """Return the intersection over union of the boxes that start at `a` and `b`."""
    height = min(c[a + 2], c[b + 2]) - max(c[a], c[b])
    width = min(c[a + 3], c[b + 3]) - max(c[a + 1], c[b + 1])
    if (height <= 0) | (width <= 0):
        return np.float32(0)
    return height * width / (_area(c, a) + _area(c, b) - height * width)


@helper
def _area(c: Floats, box: int) -> Any:
    return (c[box + 2] - c[box]) * (c[box + 3] - c[box + 1])
