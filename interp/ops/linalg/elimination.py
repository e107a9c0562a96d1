"""The determinants of large matrices, by an LU factorisation that a timeout can stop.

`numpy.linalg.det` holds the GIL while it factors a few matrices, however large they are.
"""

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.blas import call_blas, matmul
from interp.support.deadline import interruptible

_FMAS_AT_ONCE = 1 << 32
"""In units of a matrix's order cubed: what LAPACK does in a fraction of a second."""


def determinants(x: Array) -> Array:
    """Return the determinant of each float64 matrix in `x`."""
    order = x.shape[-1]
    if not isinstance(x, np.ndarray) or x.size * order <= _FMAS_AT_ONCE:
        return call_blas(np.linalg.det, x)
    matrices = x.reshape(-1, order, order)
    if not (step := _FMAS_AT_ONCE // order**3):
        return np.reshape([_determinant(matrix.copy()) for matrix in matrices], x.shape[:-2])
    starts = interruptible(range(0, len(matrices), step))
    parts = [call_blas(np.linalg.det, matrices[start : start + step]) for start in starts]
    return np.concatenate(parts).reshape(x.shape[:-2])


def _determinant(a: Array) -> float:
    """The pivots are multiplied as logarithms, so that no partial product overflows."""
    sign = (-1) ** _factor(a, 0, len(a)) * np.sign(a.diagonal()).prod()
    return sign * np.exp(np.log(abs(a.diagonal())).sum())


def _factor(a: Array, start: int, stop: int) -> int:
    """Factor these columns in place, with partial pivoting. Return how often rows were swapped."""
    if stop - start == 1:
        pivot = start + int(abs(a[start:, start]).argmax())
        a[[start, pivot]] = a[[pivot, start]]
        if a[start, start] != 0:
            a[stop:, start] /= a[start, start]
        return int(pivot != start)
    middle = (start + stop) // 2
    swaps = _factor(a, start, middle)
    _substitute(a[start:middle, start:middle], upper := a[start:middle, middle:stop])
    a[middle:, middle:stop] -= matmul(a[middle:, start:middle], upper)
    return swaps + _factor(a, middle, stop)


def _substitute(lower: Array, b: Array) -> None:
    """Solve `L @ x = b` in place, where L has ones on its diagonal and `lower` below it."""
    if half := len(b) // 2:
        _substitute(lower[:half, :half], b[:half])
        b[half:] -= matmul(lower[half:, :half], b[:half])
        _substitute(lower[half:, half:], b[half:])
