"""Non-maximum suppression, for one class in one image."""

from typing import Any, NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Floats,
    Size,
    Words,
    elements,
    helper,
    kernel,
)


class Suppression(NamedTuple):
    kept: Words
    """Receives the survivors, as [images, classes, most]."""
    counts: Words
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
    """Candidates wait in a heap, in scratch memory, since few of them may ever be looked at."""
    corners = elements(s.corners + 16 * s.boxes * (task // s.classes), np.float32)
    scores = elements(s.scores + 4 * s.boxes * task, np.float32)
    eligible = elements(s.eligible + s.boxes * task, np.uint8)
    heap, waiting = elements(scratch, np.int64), 0
    for box in range(s.boxes):
        heap[waiting] = box
        waiting += eligible[box] != 0
    for place in range(waiting // 2 - 1, -1, -1):
        _sink(heap, waiting, scores, place, heap[place])
    first, count = task * s.most, 0
    while waiting and count < s.most:
        box, waiting = heap[0], waiting - 1
        _sink(heap, waiting, scores, 0, heap[waiting])
        for rival in range(first, first + count):
            if _overlap(corners, 4 * s.kept[rival], 4 * box) > s.threshold[0]:
                break
        else:
            s.kept[first + count] = box
            count += 1
    s.counts[task] = count
    return 0


@helper
def _sink(heap: Words, size: int, scores: Floats, place: int, box: int) -> None:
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
