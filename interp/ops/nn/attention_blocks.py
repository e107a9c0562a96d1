"""Attention on arrays, a block of queries at a time, so that memory is linear in the tokens."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from interp.ir.dtypes import Array
from interp.ops.arrays import array_module
from interp.ops.linalg.matmul import MatMul
from interp.ops.nn.attention_scores import AttentionScores, Masks
from interp.ops.nn.softmax import Softmax
from interp.support.deadline import check_deadline

_BLOCK_SCORES = 1 << 20
_DEVICE_BLOCK_SCORES = 1 << 26
_MIN_BLOCK_QUERIES = 32
"""Products of fewer rows wait for memory. The scores of so many are no larger than the keys."""


class QueryBlock(NamedTuple):
    """Some queries, the run of keys that they read, and the scores where the two meet."""

    queries: slice
    keys: slice
    masks: Masks[Array]
    capped: Array
    """The scores before any mask."""
    weights: Array
    sink_weights: Array
    is_read: Array | None


def query_blocks(
    op: AttentionScores, q: Array, k: Array, masks: Masks[Array]
) -> Iterator[QueryBlock]:
    """The blocks that cover all queries, less those that read no key."""
    count, matrices = k.shape[-2], math.prod(np.broadcast_shapes(q.shape[:-2], k.shape[:-2]))
    most = _BLOCK_SCORES if array_module(q) is np else _DEVICE_BLOCK_SCORES
    height = max(most // max(matrices * count, 1), _MIN_BLOCK_QUERIES)
    for top in range(0, q.shape[-2] if matrices else 0, height):
        check_deadline()
        queries, keys, is_read = slice(top, top + height), slice(0, count), None
        _, _, starts, ends, _ = _parts(masks, queries, keys)
        if starts is not None and ends is not None:
            keys = slice(max(int(starts.min()), 0), min(int(ends.max()), count))
            positions = array_module(q).arange(keys.start, max(keys.start, keys.stop))[None]
            is_read = (positions >= starts) & (positions < ends)
        if keys.start < keys.stop:
            own = _parts(masks, queries, keys)
            products = MatMul().eval(q[..., queries, :], k[..., keys, :].swapaxes(-1, -2))
            scores = _rounded(op, _rounded(op, products) * op.scale)
            capped = np.tanh(scores / op.softcap) * op.softcap if op.softcap else scores
            weights, width = _weights(op, capped, own, is_read), keys.stop - keys.start
            shares = weights[..., :width], weights[..., width:]
            yield QueryBlock(queries, keys, own, capped, *shares, is_read)


def _rounded(op: AttentionScores, x: Array) -> Array:
    return x if op.score_dtype is None else x.astype(op.score_dtype).astype(x.dtype)


def _parts(masks: Masks[Array], queries: slice, keys: slice) -> Masks[Array]:
    def part(x: Array) -> Array:
        x = x.reshape((1,) * (2 - x.ndim) + x.shape)
        rows, columns = x.shape[-2:]
        return x[..., slice(1) if rows == 1 else queries, slice(1) if columns == 1 else keys]

    return Masks(*(None if x is None else part(x) for x in masks))


def _weights(
    op: AttentionScores, scores: Array, masks: Masks[Array], is_read: Array | None
) -> Array:
    """Return the weights of the keys, and after them that of the sink if there is one."""
    leading = scores.shape[:-1]
    if masks.visible is not None:
        scores = np.where(masks.visible, scores, 0)
    if masks.mask is not None:
        scores = _rounded(op, scores + masks.mask)
    if is_read is not None:
        scores = np.where(is_read, scores, -math.inf)
    if masks.sinks is not None:
        scores = np.concatenate([scores, np.broadcast_to(masks.sinks, (*leading, 1))], -1)
    weights: Array = Softmax().eval(scores)
    if op.zero_masked_rows:
        weights = np.where(scores.max(-1, keepdims=True) == -math.inf, 0, weights)
    return np.where(np.isnan(weights), 0, weights) if op.zero_nan_rows else weights


def array_matmul_within(is_read: Array | None, weights: Array, values: Array) -> Array:
    """`matmul_within`, on arrays."""
    matmul = MatMul().eval
    if is_read is None:
        return matmul(weights, values)
    weights, is_finite = np.where(is_read, weights, 0), np.isfinite(values)
    if is_finite.all():
        return matmul(weights, values)
    y = matmul(weights, np.where(is_finite, values, 0))
    for readers, flags, term in (
        (weights > 0, ~(values < math.inf), math.inf),
        (weights > 0, ~(values > -math.inf), -math.inf),
        (is_read & (weights <= 0), ~is_finite, math.nan),
    ):
        y = np.where(matmul(readers.astype(y.dtype), flags.astype(y.dtype)) > 0, y + term, y)
    return y
