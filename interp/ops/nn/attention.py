"""ONNX's Attention, with its caches, masks and windows."""

import math
from typing import Literal

from interp.ir.dims import Dim, Shape
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from interp.ir.guards import assume_equal, require_at_least
from interp.ops.elementwise.arithmetic import Min
from interp.ops.layout.sizes import arange
from interp.ops.nn.attention_scores import Masks
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.heads import (
    append_past,
    checked_scores_shape,
    grouped_attention,
    grouped_stages,
    merge_heads,
    resolve_scale,
    split_heads,
)
from interp.ops.nn.normalization import require_precision
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_integer, require_shape
from interp.ops.tensor import Tensor, as_tensor, concat, full, where
from interp.support.errors import ModelError

_UNBOUNDED = 1 << 62
"""The size from which a window hides nothing. Adding it to positions could overflow."""


@operator
class Attention(Operator):
    """Attention that outputs its result, the KV cache, and the scores at a chosen stage.

    A query does not read the keys and values that causality, a window or `nonpad_kv_seqlen` hide
    from it. One that sees no key gives zeros. Softmax is computed in float32 at least.
    """

    is_causal: bool = False
    kv_num_heads: int | None = None
    q_num_heads: int | None = None
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0
    scale: float | None = None
    softcap: float = 0.0
    softmax_precision: DType = FLOAT32
    left_window_size: int = -1
    right_window_size: int = -1
    outputs: int = 1

    def expand(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None = None,
        past_key: Tensor | None = None,
        past_value: Tensor | None = None,
        key_counts: Tensor | None = None,
    ) -> list[Tensor]:
        require_precision(self.softmax_precision, "softmax_precision")
        if (past_key is None) != (past_value is None):
            raise ModelError("needs past_key and past_value together, but has only one")
        q = split_heads(query, self.q_num_heads, "the query")
        k = split_heads(key, self.kv_num_heads, "the key")
        v = split_heads(value, self.kv_num_heads, "the value")
        k, v = append_past(past_key, k, "past_key"), append_past(past_value, v, "past_value")
        shape = checked_scores_shape(q.type, k.type, v.type)
        q, scale = resolve_scale(q, self.scale)
        dtype = self._working_dtype(q, v)
        bias = None if mask is None else self._bias(mask, shape, dtype, key_counts is not None)
        past = None if past_key is None else past_key.shape[2]
        masks = Masks(bias, None, *self._key_ranges(shape, past, key_counts))
        y, *scores = self._attend(q.astype(dtype), k.astype(dtype), v.astype(dtype), masks, scale)
        y = merge_heads(y) if query.rank == 3 else y
        results = [y.astype(query.dtype), k, v, *(s.astype(query.dtype) for s in scores)]
        return results[: self.outputs]

    def _working_dtype(self, q: Tensor, v: Tensor) -> DType:
        if FLOAT64 in (q.dtype, v.dtype, self.softmax_precision):
            return FLOAT64
        return q.dtype if q.dtype == v.dtype else FLOAT32

    def _bias(self, mask: Tensor, shape: Shape, dtype: DType, is_static_cache: bool) -> Tensor:
        """Return the mask as a term of rank 4 to add to the scores."""
        is_boolean = mask.dtype == BOOL
        bias = where(mask, full((), 0, dtype), -math.inf) if is_boolean else mask.astype(dtype)
        # The mask of a static cache is often shorter than the cache, so no guard is made there.
        if bias.rank and (is_static_cache or assume_equal(bias.shape[-1], shape[3]) is None):
            bias = self.pad_mask(bias, shape[3])
        require_broadcasts_to(bias.type, shape, "the mask")
        return bias.unsqueeze(*range(4 - bias.rank)) if bias.rank < 4 else bias

    def pad_mask(self, bias: Tensor, keys: Dim) -> Tensor:
        """Pad the mask to `keys` columns, which hides the keys beyond its end."""
        *leading, covered = bias.shape
        if covered == keys:
            return bias
        require_at_least(keys, covered, "the number of keys, which the mask covers,")
        return concat([bias, full((*leading, keys - covered), -math.inf, bias.dtype)], -1)

    def _key_ranges(self, shape: Shape, past: Dim | None, counts: Tensor | None) -> list[Tensor]:
        """Return the start and end of each query's keys, or nothing if it reads all."""
        for side, size in (("left", self.left_window_size), ("right", self.right_window_size)):
            if size < -1:
                raise ModelError(f"needs {side}_window_size to be -1 or more, not {size}")
        batch, _, queries, keys = shape
        first_query, ends = as_tensor(past or 0), None
        if counts is not None:
            require_integer(counts.type, "nonpad_kv_seqlen")
            require_shape(counts.type, [batch], "nonpad_kv_seqlen")
            ends = counts.astype(INT64).unsqueeze(1, 2, 3)
            if past is None:
                first_query = ends - queries
        left, right = self.left_window_size, 0 if self.is_causal else self.right_window_size
        if ends is None and left == right == -1:
            return []
        positions = arange(queries).unsqueeze(1) + first_query
        if 0 <= right < _UNBOUNDED:
            ends = positions + (right + 1) if ends is None else Min()(ends, positions + (right + 1))
        starts = positions - left if 0 <= left < _UNBOUNDED else as_tensor(0)
        return [starts, as_tensor(keys) if ends is None else ends]

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, masks: Masks[Tensor], scale: float
    ) -> list[Tensor]:
        is_masked = any(each is not None for each in masks)
        core = DotProductAttention(scale=scale, softcap=self.softcap, zero_masked_rows=is_masked)
        y = grouped_attention(core, q, k, v, *masks)
        if self.outputs < 4:
            return [y]
        return [y, grouped_stages(core, q, k, masks)[:4][self.qk_matmul_output_mode]]
