"""The backward pass of attention, which computes the scores again and so need not keep them."""

import math

import numpy as np

from interp.ir.dims import Dim, Shape
from interp.ir.dtypes import FLOAT64, Array
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.linalg.matmul import MatMul
from interp.ops.nn.attention_blocks import QueryBlock, query_blocks
from interp.ops.nn.attention_scores import AttentionScores, Masks, Stages
from interp.ops.registry import operator
from interp.ops.rules import require_float, same_dtype
from interp.ops.tensor import Tensor, where


@operator
class DotProductAttentionGradient(AttentionScores):
    """The gradients of `DotProductAttention`, from that of its result and from its inputs.

    They are those of the query, the key and the value, then that of the mask if `of_mask`, then
    that of the sinks if there are any. Each has all the leading axes of the result.

    A row of weights passes no gradient to its scores if it is all zeros, or if it is NaN and its
    result has a gradient of zeros. Where queries have ranges, a query and a key outside its range
    have no effect on each other, and a row of `dy` that is not finite counts as a row of NaN.
    """

    of_mask: bool = False

    def infer(
        self, dy: TensorType, q: TensorType, k: TensorType, v: TensorType, *masks: TensorType | None
    ) -> list[TensorType]:
        require_float(dy)
        dtype = same_dtype(dy, q, k, v)
        shapes = self._shapes(dy.shape, k.shape, Masks(*(x.shape if x else None for x in masks)))
        return [TensorType(dtype, shape) for shape in shapes]

    def _shapes(self, dy: Shape, k: Shape, masks: Masks[Shape]) -> list[Shape]:
        (*outer, queries, width), (keys, size) = dy, k[-2:]
        matrices: list[tuple[Dim, Dim]] = [(queries, size), (keys, size), (keys, width)]
        if self.of_mask:
            matrices.append((1 if is_shared_by_queries(masks.mask) else queries, keys))
        if masks.sinks is not None:
            matrices.append((queries, 1))
        return [(*outer, *matrix) for matrix in matrices]

    @in_float32
    def eval(
        self, dy: Array, q: Array, k: Array, v: Array, *given: Array | None
    ) -> tuple[Array, ...]:
        masks, matmul = Masks(*given), MatMul().eval
        shapes = Masks(*(None if x is None else x.shape for x in masks))
        results = [
            array_module(q).zeros(shape, FLOAT64)
            for shape in self._shapes(dy.shape, k.shape, shapes)
        ]
        dq, dk, dv, *others = results
        finite_q, finite_k, finite_dy = (
            x if masks.starts is None else np.where(np.isfinite(x), x, 0) for x in (q, k, dy)
        )
        for block in query_blocks(self, q, k, masks):
            rows, columns = (..., block.queries, slice(None)), (..., block.keys, slice(None))
            weights, dscores, dsinks = _through_array_softmax(block, dy[rows], v[columns])
            if self.of_mask and is_shared_by_queries(shapes.mask):
                others[0][..., block.keys] += dscores.sum(-2, dtype=FLOAT64, keepdims=True)
            elif self.of_mask:
                others[0][..., block.queries, block.keys] = dscores
            if masks.sinks is not None:
                others[-1][rows] = dsinks
            if self.softcap:
                dscores = dscores * (1 - (block.capped / self.softcap) ** 2)
            for flags in (block.masks.visible, block.is_read if self.softcap else None):
                dscores = dscores if flags is None else np.where(flags, dscores, 0)
            dproducts = dscores * self.scale
            dq[rows] = matmul(dproducts, finite_k[columns])
            dk[columns] += matmul(dproducts.swapaxes(-1, -2), finite_q[rows])
            dv[columns] += matmul(weights.swapaxes(-1, -2), finite_dy[rows])
        return tuple(x.astype(q.dtype) for x in results)

    def expand(
        self, dy: Tensor, q: Tensor, k: Tensor, v: Tensor, *given: Tensor | None
    ) -> list[Tensor]:
        masks, dtype = Masks(*given), q.dtype
        dy, q, k, v = (x.widened() for x in (dy, q, k, v))
        stages = self.stages(q @ k.swapaxes(-1, -2), masks)
        weights, dscores, others = _through_softmax(stages, dy, v)
        if self.of_mask and masks.mask is not None:
            is_shared = is_shared_by_queries(masks.mask.shape)
            others.insert(0, dscores.sum(-2, keepdims=True) if is_shared else dscores)
        if self.softcap:
            ratio = stages.capped / self.softcap
            dscores *= 1 - ratio * ratio
        for flags in (masks.visible, stages.is_read if self.softcap else None):
            dscores = dscores if flags is None else where(flags, dscores, 0)
        if stages.is_read is not None:
            dy, q, k = (where(abs(x) < math.inf, x, 0) for x in (dy, q, k))
        dproducts = dscores * self.scale
        grads = dproducts @ k, dproducts.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ dy
        return [grad.astype(dtype) for grad in (*grads, *others)]


def is_shared_by_queries(mask: Shape | None) -> bool:
    """Tell whether a mask of this shape has one row, which serves all queries."""
    return mask is not None and mask[-2:-1] in ((), (1,))


def _through_softmax(stages: Stages, dy: Tensor, v: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the weights, and the gradients of the masked scores and of any sinks."""
    weights, dweights, is_read = stages.weights, dy @ v.swapaxes(-1, -2), stages.is_read
    if is_read is not None:
        weights, dweights = where(is_read, weights, 0), where(is_read, dweights, 0)
    total, is_unused = weights.sum(-1, keepdims=True), abs(dy).sum(-1, keepdims=True).equals(0)
    if (sinks := stages.sink_weights) is not None:
        total += sinks
    if is_read is not None:
        total = where(is_read.astype(total.dtype).sum(-1, keepdims=True) > 0, total, 0)
    passes = (total > 0) | ~(total.equals(0) | is_unused)
    mean = (weights * dweights).sum(-1, keepdims=True)
    dscores = where(passes if is_read is None else passes & is_read, weights * (dweights - mean), 0)
    if is_read is not None:
        weights = where(is_read, weights + (dy * 0).sum(-1, keepdims=True), 0)
    return weights, dscores, [] if sinks is None else [where(passes, -sinks * mean, 0)]


def _through_array_softmax(block: QueryBlock, dy: Array, v: Array) -> tuple[Array, Array, Array]:
    """`_through_softmax`, on arrays."""
    weights, dweights, is_read = block.weights, MatMul().eval(dy, v.swapaxes(-1, -2)), block.is_read
    if is_read is not None:
        weights, dweights = np.where(is_read, weights, 0), np.where(is_read, dweights, 0)
    total = weights.sum(-1, keepdims=True) + block.sink_weights.sum(-1, keepdims=True)
    if is_read is not None:
        total = np.where(is_read.any(-1, keepdims=True), total, 0)
    passes = (total > 0) | ((total != 0) & (dy != 0).any(-1, keepdims=True))
    mean = (weights * dweights).sum(-1, keepdims=True)
    counts = passes if is_read is None else passes & is_read
    dscores = np.where(counts, weights * (dweights - mean), 0)
    if is_read is not None:
        weights = np.where(is_read, weights + (dy * 0).sum(-1, keepdims=True), 0)
    return weights, dscores, np.where(passes, -block.sink_weights * mean, 0)
