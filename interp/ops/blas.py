"""Safe calls into NumPy's BLAS, for definitions.

OpenBLAS cannot be interrupted, ends the process if it cannot allocate its buffer, and deadlocks if
the process forks while its threads work. So definitions use `matmul` in place of `@`, and call
`numpy.linalg` through `call_blas`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from interp.ir.dtypes import FLOAT32, FLOAT64, Array
from interp.support.deadline import check_deadline
from interp.support.forking import call_between_forks
from interp.support.memory import require_headroom

_Matrix = TypeVar("_Matrix")
_BUFFER_BYTES = 40 << 20
_FEW_FMAS = 1 << 19
"""The FMAs of a GEMM so small that allocating its result leaves room for BLAS's buffer."""
_BLOCK_FMAS = 1 << 32
"""The FMAs of one block, which takes BLAS a fraction of a second."""
_INTEGER_BLOCK_FMAS = 1 << 26
"""The FMAs of one block in other dtypes, which NumPy multiplies in plain loops."""
_BLOCK_K = 1024
"""The longest K summed in float32. Blocks of a longer one are added in float64."""


def call_blas(function: Callable[..., Any], *arrays: Array) -> Any:
    """Return `function(*arrays)`, for a function that calls BLAS and may copy its arrays twice."""
    return _call(function, arrays, 2 * sum(x.nbytes for x in arrays))


def matmul(a: _Matrix, b: _Matrix) -> _Matrix:
    """Return `a @ b`. NumPy's arrays are multiplied in blocks, between which a run may stop."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return cast(Any, a) @ b
    if a.shape[-1] <= _BLOCK_K and a.size * b.size <= _FEW_FMAS * a.shape[-1]:
        check_deadline()
        return cast(_Matrix, _call(np.matmul, (a, b), 0))
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    if (batch := left.shape[:-2]) != right.shape[:-2]:
        batch = np.broadcast_shapes(batch, right.shape[:-2])
        left, right = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (left, right))
    columns = b.shape[-1:] if b.ndim > 1 else ()
    y = np.empty((*batch, *a.shape[-2:-1], *columns), np.result_type(a, b))
    limit = _BLOCK_FMAS if y.dtype.char in "fd" else _INTEGER_BLOCK_FMAS
    _multiply(left, right, y.reshape(*batch, left.shape[-2], right.shape[-1]), limit)
    return cast(_Matrix, y)


def _multiply(a: Array, b: Array, y: Array, limit: int) -> None:
    """Compute `y = a @ b`, halving `y` until a block takes at most `limit` FMAs."""
    if y.size * a.shape[-1] <= limit or y.size == 1:
        _multiply_block(a, b, y)
        return
    axis = int(np.argmax(y.shape[:-2] if y.size > y.shape[-2] * y.shape[-1] else y.shape))
    lefts = (a, a) if axis == y.ndim - 1 else np.array_split(a, 2, axis)
    rights = (b, b) if axis == y.ndim - 2 else np.array_split(b, 2, axis)
    for left, right, block in zip(lefts, rights, np.array_split(y, 2, axis), strict=True):
        _multiply(left, right, block, limit)


def _multiply_block(a: Array, b: Array, y: Array) -> None:
    check_deadline()
    if y.dtype != FLOAT32 or a.shape[-1] <= _BLOCK_K:
        _call(np.matmul, (a, b, y), 0)
        return
    total = np.zeros(y.shape, FLOAT64)
    for start in range(0, a.shape[-1], _BLOCK_K):
        part = slice(start, start + _BLOCK_K)
        total += _call(np.matmul, (a[..., part], b[..., part, :], y), 0)
    y[...] = total


def _call(function: Callable[..., Any], arrays: tuple[Array, ...], workspace: int) -> Any:
    require_headroom(_BUFFER_BYTES + workspace, "call BLAS")
    return call_between_forks(function, *arrays)
