"""What the attention operators share. Heads are [batch, heads, length, size]; masks are added."""

from interp.ir.dims import Dim, Shape
from interp.ir.dtypes import INT64
from interp.ir.guards import require_at_least, require_divisible
from interp.ir.types import show_shape
from interp.ops.layout.sizes import Range
from interp.ops.microsoft.base import Contrib
from interp.ops.nn.attention_scores import Masks, Stages
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.heads import (
    grouped_attention,
    grouped_stages,
    merge_heads,
    query_positions,
    settled_scale,
)
from interp.ops.rules import require_broadcasts_to, require_integer, require_shape
from interp.ops.tensor import Operand, Tensor, as_tensor, concat, where
from interp.support.errors import ShapeError


def indices(count: Operand) -> Tensor:
    return Range()(0, count, 1)


class ContribAttention(Contrib):
    """Computes in float32. A `scale` of 0 stands for the default, one over the root of the size."""

    num_heads: int
    scale: float = 0.0
    outputs: int = 1

    def attend(self, q: Tensor, k: Tensor, v: Tensor, masks: Masks[Tensor]) -> Tensor:
        """The result as [batch, length, hidden]."""
        wide, scale = settled_scale(q.widened(), self.scale or None)
        y = grouped_attention(self.core(scale, masks), wide, k.widened(), v.widened(), *masks)
        return merge_heads(y).astype(q.dtype)

    def scores(self, q: Tensor, k: Tensor, masks: Masks[Tensor]) -> Stages[Tensor]:
        wide, scale = settled_scale(q.widened(), self.scale or None)
        return grouped_stages(self.core(scale, masks), wide, k, masks)

    def core(self, scale: float, masks: Masks[Tensor]) -> DotProductAttention:
        return DotProductAttention(scale=scale, zero_masked_rows=masks.ends is not None)


class PaddedAttention(ContribAttention):
    """Attention whose padded keys have `mask_filter_value` added to their scores."""

    mask_filter_value: float = -10000.0
    unidirectional: bool = False

    def masks(
        self, shape: Shape, past: Dim, padding: Tensor | None, bias: Tensor | None
    ) -> Masks[Tensor]:
        """What hides keys from scores of `shape`, whose queries come after `past` keys."""
        mask = None
        if bias is not None:
            require_broadcasts_to(bias.type, shape, "the attention bias")
            mask = bias.widened()
        if padding is not None:
            penalty = where(_unpadded(padding, shape), 0.0, self.mask_filter_value)
            mask = penalty if mask is None else mask + penalty
        if self.unidirectional:
            return Masks(mask, starts=as_tensor(0), ends=query_positions(shape[2]) + (past + 1))
        return Masks(mask)


def _unpadded(padding: Tensor, shape: Shape) -> Tensor:
    """Which scores count, from flags for the keys, flags for the scores, or ranges of keys."""
    require_integer(padding.type, "the mask")
    batch, _, queries, keys = shape
    if padding.rank == 1:
        return _within_ranges(padding.astype(INT64), batch, keys).unsqueeze(1, 2)
    if padding.rank == 2:
        require_broadcasts_to(padding.type, (batch, keys), "the mask")
        return (padding > 0).unsqueeze(1, 2)
    if padding.rank != 3:
        raise ShapeError(f"the mask must have rank 1 to 3, but is {show_shape(padding.shape)}")
    require_shape(padding.type, (batch, queries, keys), "the mask")
    return (padding > 0).unsqueeze(1)


def _within_ranges(bounds: Tensor, batch: Dim, keys: Dim) -> Tensor:
    """`bounds` holds where each row's keys end, and may go on with where they start."""
    (length,) = bounds.shape
    ends, places = bounds.narrow(0, 0, batch).reshape(batch, 1), indices(keys)
    if length in (batch, 3 * batch + 2):  # The longer form only adds running totals.
        return places < ends
    what = "the length of a mask of rank 1"
    require_divisible(length, batch, what)
    require_at_least(2 * batch, length, f"twice the batch size, which bounds {what},")
    starts = concat([bounds, bounds * 0], 0).narrow(0, batch, 2 * batch).reshape(batch, 1)
    return (places < ends) & (places >= starts)
