"""The core that all attention operators share, and that backends fuse."""

import math

from interp.ops.nn.softmax import Softmax
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_float, require_rank, same_dtype
from interp.ops.tensor import Tensor, where


def attention_weights(scores: Tensor, *, zero_masked_rows: bool) -> Tensor:
    """The softmax of each row. One that is all -inf gives NaN, or zeros on request."""
    weights = Softmax()(scores)
    if not zero_masked_rows:
        return weights
    return where(scores.max(-1, keepdims=True).equals(-math.inf), 0, weights)


@operator
class DotProductAttention(Operator):
    """`softmax(q @ kᵀ * scale + mask) @ v`, for q [..., S, D], k [..., T, D] and v [..., T, E].

    Leading axes broadcast as in MatMul, and the mask broadcasts to the scores, [..., S, T]. So does
    `visible`. Where that is false the mask alone is the score, even if the product is not finite.
    """

    domain = "interp"

    scale: float
    zero_masked_rows: bool = False
    zero_nan_rows: bool = False
    """Whether all rows of weights that are NaN become zeros, as in PyTorch's exports."""

    def expand(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        visible: Tensor | None = None,
    ) -> Tensor:
        require_float(q.type, "the query")
        same_dtype(q.type, k.type, v.type, None if mask is None else mask.type)
        for name, x in (("the query", q), ("the key", k), ("the value", v)):
            require_rank(x.type, 2, name, or_more=True)
        scores = q.widened() @ k.widened().swapaxes(-1, -2) * self.scale
        if visible is not None:
            require_broadcasts_to(visible.type, scores.shape, "what is visible")
            scores = where(visible, scores, 0)
        if mask is not None:
            require_broadcasts_to(mask.type, scores.shape, "the mask")
            scores = scores + mask.widened()
        weights = attention_weights(scores, zero_masked_rows=self.zero_masked_rows)
        if self.zero_nan_rows:
            weights = where(weights.equals(weights), weights, 0)
        return (weights @ v.widened()).astype(q.dtype)
