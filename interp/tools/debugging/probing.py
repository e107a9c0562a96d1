"""Which non-finite input makes an element of a result non-finite, found by experiment.

No operator needs a rule for this. The suspects are replaced by a harmless number, and put back
until the element goes wrong again.
"""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from interp.ir.dtypes import Array
from interp.ir.types import Data
from interp.support.deadline import check_deadline
from interp.support.errors import Error

from .elements import Element, arrays_in, locate, non_finite, with_arrays

_HARMLESS = (1.0, 0.5)
"""Acosh needs the first, and Atanh the second."""


def responsible(
    compute: Callable[[list[Data]], Data], inputs: list[Data], result: Data, element: Element
) -> tuple[int, Element] | None:
    """The input and its element that `element` of `result` owes its value to.

    None if it has that value even when all the inputs are finite.
    """
    arrays = arrays_in(inputs)
    suspects = non_finite(arrays)
    starts = np.cumsum([0, *(len(offsets) for _, offsets in suspects)]).tolist()

    def persists(kept: int, harmless: float) -> bool:
        """With only so many of the suspects left in place."""
        gone = [
            (n, offsets[max(kept - at, 0) :])
            for (n, offsets), at in zip(suspects, starts, strict=False)
        ]
        check_deadline()
        try:
            trial = compute(with_arrays(inputs, iter(_replaced(arrays, gone, harmless))))
            return _alike(element.of(trial), element.of(result))
        except (Error, IndexError):
            return False

    cures = (harmless for harmless in _HARMLESS if not persists(0, harmless))
    if not suspects or (cure := next(cures, None)) is None:
        return None
    # The first suspect is the usual one. With all in place, the element is known to be wrong.
    if starts[-1] == 1 or persists(1, cure):
        needed = 1
    else:
        needed = bisect_left(range(starts[-1]), True, 2, key=lambda kept: persists(kept, cure))
    group = bisect_left(starts, needed) - 1
    number, offsets = suspects[group]
    return locate(inputs, Element(number, int(offsets[needed - 1 - starts[group]])))


def _replaced(arrays: list[Array], places: list[tuple[int, Array]], harmless: float) -> list[Array]:
    copies = {number: arrays[number].copy() for number, offsets in places if len(offsets)}
    for number, offsets in places:
        if len(offsets):
            copies[number].flat[offsets] = harmless
    return [copies.get(number, array) for number, array in enumerate(arrays)]


def _alike(a: complex, b: complex) -> bool:
    return bool(a == b or (np.isnan(a) and np.isnan(b)))
