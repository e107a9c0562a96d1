"""Resampling one axis in reverse: each element collects from the results that it is part of."""

import math

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import INT64
from interp.ops.tensor import Tensor, where
from interp.ops.vision.interpolation import Taps
from interp.ops.vision.resampling import Table


def collect_repeats(dy: Tensor, axis: int, size: Dim, factor: int) -> Tensor:
    return dy.reshape(*dy.shape[:axis], size, factor, *dy.shape[axis + 1 :]).sum(axis + 1)


def collect_by_matrix(dy: Tensor, axis: int, matrix: Tensor) -> Tensor:
    """`matrix` holds each element's weight in each result, as [results, elements].

    Its zeros would spread a NaN or an infinity to all elements, so only its readers take those in.
    """
    lines = dy.swapaxes(axis, -1)
    is_finite = abs(lines) < math.inf
    others = (~is_finite).astype(dy.dtype) @ abs(matrix)
    return where(others > 0, lines @ matrix, where(is_finite, lines, 0) @ matrix).swapaxes(axis, -1)


def collect_by_table(dy: Tensor, axis: int, table: Table, size: int) -> Tensor:
    indices, weights = _transposed(table, size)
    weights = weights.reshape(*weights.shape, *[1] * (dy.rank - axis - 1))
    terms = dy.take(indices, axis) * weights.astype(dy.dtype)
    return where(terms.like(weights).equals(0), 0, terms).sum(axis)


def _transposed(table: Table, size: int) -> Taps:
    """The results that read each element, as [readers, size]. Zero weights fill it up."""
    results, taps = np.nonzero(table.taps.weights * ~table.outside[:, None])
    order = np.argsort(table.taps.indices[results, taps], kind="stable")
    results, taps = results[order], taps[order]
    elements = table.taps.indices[results, taps]
    ranks = np.arange(len(elements)) - np.searchsorted(elements, elements)
    shape = (ranks.max(initial=-1) + 1, size)
    readers = Taps(np.zeros(shape, INT64), np.zeros(shape))
    readers.indices[ranks, elements] = results
    readers.weights[ranks, elements] = table.taps.weights[results, taps]
    return readers
