"""The attention of decoder language models, with its key-value cache."""

from typing import Literal

from interp.ir.dims import Dim, Shape
from interp.ir.dtypes import INT64
from interp.ir.guards import require_at_least, require_equal
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.layout.gather import Gather
from interp.ops.microsoft.base import common_dtype
from interp.ops.microsoft.cache import WrittenCache
from interp.ops.microsoft.scores import ContribAttention, indices
from interp.ops.nn.attention_scores import Masks
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.heads import checked_scores_shape, split_heads
from interp.ops.nn.normalization import RMSNormalization
from interp.ops.nn.rotary import RotaryEmbedding
from interp.ops.quantization.linear import scalar
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_rank, require_shape
from interp.ops.tensor import Tensor, as_tensor, concat, full, where
from interp.support.errors import ModelError


@operator
class GroupQueryAttention(ContribAttention):
    """Row `b` of the batch has `last[b] + 1` tokens once the new ones are written to its cache.

    The cache grows to `total` places, unless it is a buffer that is longer already.
    """

    kv_num_heads: int
    causal: bool = True
    local_window_size: int = -1
    do_rotary: bool = False
    rotary_interleaved: bool = False
    softcap: float = 0.0
    smooth_softmax: Literal[-1, 0, 1] = -1
    qk_output: Literal[0, 1, 2] = 0
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float | None = None
    k_norm_epsilon: float | None = None
    sliding_window_cache: Literal[0] = 0
    k_quant_type: Literal["NONE"] = "NONE"
    v_quant_type: Literal["NONE"] = "NONE"
    kv_cache_bit_width: Literal[0] = 0

    def expand(
        self,
        query: Tensor,
        key: Tensor | None,
        value: Tensor | None,
        past_key: Tensor | None,
        past_value: Tensor | None,
        last: Tensor,
        total: Tensor,
        cos: Tensor | None = None,
        sin: Tensor | None = None,
        position_ids: Tensor | None = None,
        bias: Tensor | None = None,
        sinks: Tensor | None = None,
        k_scale: Tensor | None = None,  # The scales only serve a quantised cache.
        v_scale: Tensor | None = None,
        q_norm: Tensor | None = None,
        k_norm: Tensor | None = None,
        new_counts: Tensor | None = None,
    ) -> list[Tensor]:
        common_dtype(query, key, value, past_key, past_value, bias, sinks)
        q, k, v = self._heads(query, key, value)
        batch, _, length, _ = checked_scores_shape(q.type, k.type, v.type)
        require_equal(k.shape[2], length, "the lengths of the key and the query")
        ends = _per_row(last, q, "seqlens_k") + 1
        added = length if new_counts is None else _per_row(new_counts, q, "query_seqlens")
        starts = Max()(ends - added, 0)  # A first prompt may be padded on the right.
        positions = starts + indices(length)

        q = self._normalized(q, q_norm, self.q_norm_epsilon)
        k = self._normalized(k, k_norm, self.k_norm_epsilon)
        if self.do_rotary:
            ids = positions if position_ids is None else position_ids
            q, k = self._rotated(q, cos, sin, ids), self._rotated(k, cos, sin, ids)

        capacity = total = scalar(total, "total_sequence_length").astype(INT64)
        if past_key is not None:
            require_rank(past_key.type, 4, "past_key")
            capacity = Max()(capacity, past_key.shape[2])
        places = indices(capacity)
        k, v = _written(past_key, k, starts, places), _written(past_value, v, starts, places)

        if bias is not None:
            bias = _for_places(bias, places, (batch, self.num_heads, length, *places.shape))
        ranges = self._key_ranges(positions, _at_most(ends, capacity))
        masks = Masks(bias, None, *ranges, self._sinks(sinks))
        y = self.attend(q, k, v, masks)
        if not self.qk_output:
            return [y, k, v]
        stages = self.scores(q, k, masks)
        assert stages.in_range is not None
        shown = where(stages.in_range, stages.masked if self.qk_output == 1 else stages.weights, 0)
        return [y, k, v, Gather(axis=3)(shown, indices(total)).astype(y.dtype)]

    def core(self, scale: float, masks: Masks[Tensor]) -> DotProductAttention:
        return super().core(scale, masks).replace(softcap=self.softcap)

    def _heads(self, query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
        require_rank(query.type, 3, "the query")
        require_at_least(min(self.num_heads, self.kv_num_heads), 1, "each number of heads")
        own, shared = self.num_heads, self.kv_num_heads
        if key is not None and value is not None:
            named = ((query, own, "the query"), (key, shared, "the key"), (value, shared, "value"))
            return [split_heads(*part) for part in named]
        if key is not value:
            raise ModelError("needs both the key and the value, or neither")
        packed = split_heads(query, own + 2 * shared, "the packed query")
        edges = ((0, own), (own, own + shared), (own + shared, own + 2 * shared))
        return [packed.narrow(1, *edge) for edge in edges]

    def _normalized(self, x: Tensor, weight: Tensor | None, epsilon: float | None) -> Tensor:
        if weight is None:
            return x
        common_dtype(x, weight)
        return RMSNormalization(epsilon=epsilon or self.qk_norm_epsilon)(x, weight)

    def _rotated(self, x: Tensor, cos: Tensor | None, sin: Tensor | None, ids: Tensor) -> Tensor:
        if cos is None or sin is None:
            raise ModelError("needs cos_cache and sin_cache for do_rotary")
        require_rank(cos.type, 2, "cos_cache")
        rotate = RotaryEmbedding(interleaved=self.rotary_interleaved)
        width, size = 2 * cos.shape[1], x.shape[3]
        require_at_least(size, width, "the head size")
        if width == size:
            return rotate(x, cos, sin, ids)
        rotated = rotate(x.narrow(3, 0, width), cos, sin, ids)
        return concat([rotated, x.narrow(3, width, size)], 3).reshape(*x.shape)

    def _key_ranges(self, positions: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """Where the places of the cache that each query reads start and end."""
        following, ends = positions.unsqueeze(1, 3) + 1, ends.unsqueeze(1, 2)
        if self.causal:
            ends = Min()(ends, following)
        if self.local_window_size == -1:
            return as_tensor(0), ends
        if not self.causal or self.local_window_size < 1:
            raise ModelError("needs local_window_size to be -1, or positive with causal=1")
        return following - self.local_window_size, ends

    def _sinks(self, given: Tensor | None) -> Tensor | None:
        """The score of each head whose share of the weight goes to no value."""
        if given is None:
            return as_tensor(0.0) if self.smooth_softmax == 1 else None
        require_shape(given.type, [self.num_heads], "head_sink")
        return given.widened().unsqueeze(1, 2)


def _per_row(counts: Tensor, q: Tensor, name: str) -> Tensor:
    require_equal(counts.type.size, q.shape[0], f"the size of {name} and the batch size")
    return counts.astype(INT64).reshape(q.shape[0], 1)


def _at_most(counts: Tensor, limit: Tensor | Dim) -> Tensor:
    """`counts` unchanged. They are looked up, so that one above `limit` fails the run."""
    return Gather()(indices(as_tensor(limit) + 1), counts)


def _written(past: Tensor | None, new: Tensor, starts: Tensor, places: Tensor) -> Tensor:
    batch, heads, _, size = new.shape
    if past is None:
        past = full((batch, heads, 0, size), 0, new.dtype)
    require_rank(past.type, 4, "the past")
    _, _, kept, _ = require_shape(past.type, (batch, heads, past.shape[2], size), "the past")
    return WrittenCache()(past, new, _at_most(starts, kept), places)


def _for_places(bias: Tensor, places: Tensor, shape: Shape) -> Tensor:
    """A bias covers the tokens so far. The further places of a buffer are hidden anyway."""
    require_rank(bias.type, 4, "the attention bias")
    bias = Gather(axis=3)(bias.widened(), Min()(places, bias.shape[3] - 1))
    require_broadcasts_to(bias.type, shape, "the attention bias")
    return bias
