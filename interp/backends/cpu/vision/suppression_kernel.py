"""Non-maximum suppression, for one class in one image."""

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

UNSTARTED, FINISHED = -1, -2
_LEAST_WORK = 1 << 21
"""A call of the kernel compares about this many boxes, and more if the heap is dear to build."""
_WORK_PER_BOX, _WORK_PER_CANDIDATE = 16, 32


class Suppression(NamedTuple):
    kept: Int64s
    """Receives the survivors, as [images, classes, most]."""
    counts: Int64s
    latest: Int64s
    """For each task the last box that it looked at, `UNSTARTED` or `FINISHED`."""
    corners: Address
    """As float32 [images, boxes, 4]: the two least coordinates, then the two greatest."""
    scores: Address
    eligible: Address
    """Booleans. Like the float32 scores, they are [images, classes, boxes]."""
    threshold: Floats
    classes: Size
    boxes: Size
    most: Size


@kernel
def suppress(s: Suppression, task: int, scratch: int) -> int:
    """Candidates wait in a heap, in scratch memory, since few of them may ever be looked at.

    The work is quadratic, so a call does only a part of it, and the next goes on from `latest`.
    """
    latest = s.latest[task]
    if latest == FINISHED:
        return 0
    corners = elements(s.corners + 16 * s.boxes * (task // s.classes), np.float32)
    scores = elements(s.scores + 4 * s.boxes * task, np.float32)
    eligible = elements(s.eligible + s.boxes * task, np.uint8)
    heap, waiting = elements(scratch, np.int64), 0
    for box in range(s.boxes):
        heap[waiting] = box
        waiting += eligible[box] != 0 and (latest == UNSTARTED or _precedes(scores, latest, box))
    for place in range(waiting // 2 - 1, -1, -1):
        _sink(heap, waiting, scores, place, heap[place])
    first, count, work = task * s.most, s.counts[task], _LEAST_WORK + _WORK_PER_BOX * s.boxes
    while waiting and count < s.most and work > 0:
        box, waiting = heap[0], waiting - 1
        latest, work = box, work - count - _WORK_PER_CANDIDATE
        _sink(heap, waiting, scores, 0, heap[waiting])
        for rival in range(first, first + count):
            if _overlap(corners, 4 * s.kept[rival], 4 * box) > s.threshold[0]:
                break
        else:
            s.kept[first + count] = box
            count += 1
    s.counts[task], s.latest[task] = count, latest if waiting and count < s.most else FINISHED
    return 0


@helper
def _sink(heap: Int64s, size: int, scores: Floats, place: int, box: int) -> None:
    """Put `box` into the heap, at `place` or below."""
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
def _overlap(c: Floats, a: int, b: int) -> Any:
    """Intersection over union, of the boxes that start at `a` and `b`."""
    height = min(c[a + 2], c[b + 2]) - max(c[a], c[b])
    width = min(c[a + 3], c[b + 3]) - max(c[a + 1], c[b + 1])
    if (height <= 0) | (width <= 0):
        return np.float32(0)
    return height * width / (_area(c, a) + _area(c, b) - height * width)


@helper
def _area(c: Floats, box: int) -> Any:
    return (c[box + 2] - c[box]) * (c[box + 3] - c[box + 1])
