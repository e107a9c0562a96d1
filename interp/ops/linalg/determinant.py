"""Determinants and their gradient."""

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.ir.guards import may_assume, require_equal
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module
from interp.ops.blas import call_blas, matmul
from interp.ops.gradients import Outputs
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank
from interp.ops.tensor import Tensor, where
from interp.support.deadline import interruptible

_FMAS_AT_ONCE = 1 << 32
"""The work (order cubed) that LAPACK does in a fraction of a second."""


@operator
class Det(Operator):
    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        require_rank(x, 2, "the input", or_more=True)
        require_equal(x.shape[-2], x.shape[-1], "the numbers of rows and of columns")
        return x.with_shape(x.shape[:-2])

    def eval(self, x: Array) -> Array:
        return determinants(x.astype(FLOAT64)).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad.unsqueeze(-2, -1) * Cofactors()(x)


@operator
class Cofactors(Operator):
    """The cofactor matrix: the gradient of Det. Unlike an inverse, a singular matrix has one."""

    domain = "interp"

    def infer(self, x: TensorType) -> TensorType:
        Det().infer(x)
        return x

    def eval(self, x: Array) -> Array:
        """Use the SVD: each cofactor of a diagonal matrix is the product of the other elements."""
        finite = np.isfinite(wide := x.astype(FLOAT64)).all((-2, -1), keepdims=True)
        left, diagonal, right = call_blas(np.linalg.svd, np.where(finite, wide, 0))
        itself = array_module(x).eye(x.shape[-1], dtype=bool)
        others = np.where(itself, 1, diagonal[..., None, :]).prod(-1)
        sign = determinants(matmul(left, right))[..., None, None]
        cofactors = matmul(sign * left * others[..., None, :], right)
        return np.where(finite, cofactors, np.nan).astype(x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        """Take determinants with row i replaced by unit vector j. Plans skip this O(n⁵) work."""
        if may_assume():
            raise Undetermined
        indices = arange(x.shape[-1])
        unit = indices.equals(indices.unsqueeze(1))
        replaced = unit.unsqueeze(1, 3)
        return Det()(where(replaced, unit.astype(x.dtype).unsqueeze(1), x.unsqueeze(-4, -3)))


def determinants(x: Array) -> Array:
    """Return the determinant of each float64 matrix in `x`, in pieces that a timeout can stop.

    `numpy.linalg.det` holds the GIL while it factors a few matrices, however large they are.
    """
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
    # The pivots are multiplied as logarithms, so that no partial product overflows.
    sign = (-1) ** _factor(a, 0, len(a)) * np.sign(a.diagonal()).prod()
    return sign * np.exp(np.log(abs(a.diagonal())).sum())


def _factor(a: Array, start: int, stop: int) -> int:
    """LU-factor these columns in place, with partial pivoting. Return the number of row swaps."""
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
