"""How attention turns products into weights, written with `Tensor` on whole matrices of scores."""

import math
from typing import Generic, NamedTuple, TypeVar

from interp.ir.dtypes import DType
from interp.ops.elementwise.functions import Tanh
from interp.ops.layout.sizes import Range
from interp.ops.nn.softmax import Softmax
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor, concat, where

_T = TypeVar("_T")
_NO_WEIGHT = 2.0**60
"""More than any number of keys, so that a count which holds it stands out."""


class Masks(NamedTuple, Generic[_T]):
    """The optional inputs of `DotProductAttention`, in order. Each broadcasts to the scores."""

    mask: _T | None = None
    visible: _T | None = None
    starts: _T | None = None
    ends: _T | None = None
    sinks: _T | None = None


class Stages(NamedTuple):
    """The scores after each step, in float32 or wider."""

    scaled: Tensor
    capped: Tensor
    masked: Tensor
    weights: Tensor
    sink_weights: Tensor | None
    is_read: Tensor | None
    """Which keys lie in each query's range, if queries have ranges."""


class AttentionScores(Operator):
    """The attributes that `DotProductAttention` and its gradient share."""

    domain = "interp"

    scale: float
    softcap: float = 0.0
    zero_masked_rows: bool = False
    """Whether a row whose scores are all -inf has weights of 0 rather than NaN."""
    zero_nan_rows: bool = False
    """Whether all rows of weights that are NaN become zeros, as in PyTorch's exports."""
    score_dtype: DType | None = None
    """A float of 16 bits that the products, the scaled and the masked scores are rounded to.

    A graph that spells attention out in that dtype rounds them so, and its masks rely on it.
    """

    def stages(self, products: Tensor, masks: Masks[Tensor]) -> Stages:
        scaled = self._rounded(self._rounded(products) * self.scale)
        capped = Tanh()(scaled / self.softcap) * self.softcap if self.softcap else scaled
        masked = capped if masks.visible is None else where(masks.visible, capped, 0)
        masked = masked if masks.mask is None else self._rounded(masked + masks.mask.widened())
        is_read = None
        if masks.starts is not None and masks.ends is not None:
            positions = Range()(0, products.shape[-1], 1).unsqueeze(0)
            is_read = (positions >= masks.starts) & (positions < masks.ends)
            masked = where(is_read, masked, -math.inf)
        return Stages(scaled, capped, masked, *self._weights(masked, masks.sinks), is_read)

    def _rounded(self, x: Tensor) -> Tensor:
        return x if self.score_dtype is None else x.astype(self.score_dtype).astype(x.dtype)

    def _weights(self, scores: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return the weights of the keys, and those of the sinks."""
        *leading, keys = scores.shape
        if sinks is not None:
            scores = concat([scores, sinks.widened().broadcast_to(*leading, 1)], -1)
        weights = Softmax()(scores)
        if self.zero_masked_rows:
            weights = where(scores.max(-1, keepdims=True).equals(-math.inf), 0, weights)
        if self.zero_nan_rows:
            weights = where(weights.equals(weights), weights, 0)
        if sinks is None:
            return weights, None
        return weights.narrow(-1, 0, keys).reshape(*leading, keys), weights.take([-1], -1)


def matmul_within(is_read: Tensor | None, weights: Tensor, values: Tensor) -> Tensor:
    """`weights @ values` over the terms that `is_read` selects.

    A weight of 0 would not keep out a value that is NaN or infinite. So such values are left out
    of the product, and a second product counts those that each result reads.
    """
    if is_read is None:
        return weights @ values
    size = values.shape[-1]
    finite = where(is_read, weights, 0) @ where(abs(values) < math.inf, values, 0)
    readers = where(is_read, where(weights > 0, weights.like(1), _NO_WEIGHT), 0)
    directions = concat([~(values < math.inf), ~(values > -math.inf)], -1)
    counts = readers @ directions.astype(weights.dtype)
    for start, infinity in ((0, math.inf), (size, -math.inf)):
        count = counts.narrow(-1, start, start + size).reshape(*finite.shape)
        term = where(count < _NO_WEIGHT, finite.like(infinity), math.nan)
        finite += where(count > 0, term, 0)
    return finite
