"""Attention as ONNX Runtime's optimiser fuses it in encoders and decoders."""

from itertools import accumulate, pairwise
from typing import Literal

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, finite_range
from interp.ir.guards import require_at_least, require_divisible, require_equal
from interp.ops.microsoft.base import common_dtype, with_bias
from interp.ops.microsoft.integer_products import MatMulIntegerToFloat
from interp.ops.microsoft.scores import PaddedAttention
from interp.ops.nn.heads import checked_scores_shape, split_heads
from interp.ops.registry import operator
from interp.ops.rules import require_rank, require_shape
from interp.ops.tensor import Tensor, concat, where
from interp.support.errors import ModelError, UnsupportedError


def _pieces(x: Tensor, sizes: list[Dim], name: str) -> list[Tensor]:
    """The parts for the query, the key and the value, along the last axis."""
    require_equal(x.shape[-1], sum(sizes), f"the last size of {name} and the sum of {sizes}")
    edges = pairwise(accumulate(sizes, initial=0))
    return [x.narrow(-1, start, stop).reshape(*x.shape[:-1], stop - start) for start, stop in edges]


def _appended(past: Tensor, new: Tensor, name: str) -> Tensor:
    require_rank(past.type, 4, name)
    require_shape(past.type, new.type.with_dim(2, past.shape[2]).shape, name)
    return concat([past, new], 2)


class SelfAttention(PaddedAttention):
    """Self-attention with its input projection. `past` stacks the keys and the values."""

    do_rotary: Literal[0] = 0
    past_present_share_buffer: Literal[0] = 0

    def attend_to_self(
        self,
        projected: Tensor,
        padding: Tensor | None,
        past: Tensor | None,
        attention_bias: Tensor | None = None,
        sizes: tuple[int, ...] = (),
    ) -> list[Tensor]:
        q, k, v = self._heads(projected, list(sizes))
        if past is not None:
            require_rank(past.type, 5, "past")
            require_equal(past.shape[0], 2, "the first size of past and 2")
            k = _appended(past.narrow(0, 0, 1).squeeze(0).widened(), k, "the keys in past")
            v = _appended(past.narrow(0, 1, 2).squeeze(0).widened(), v, "the values in past")
        shape = checked_scores_shape(q.type, k.type, v.type)
        masks = self.masks(shape, shape[3] - shape[2], padding, attention_bias)
        results = [self.attend(q, k, v, masks)]
        if self.outputs > 1:
            results.append(concat([k.unsqueeze(0), v.unsqueeze(0)], 0))
        return results

    def _heads(self, projected: Tensor, sizes: list[Dim]) -> list[Tensor]:
        sizes = sizes or [require_divisible(projected.shape[2], 3, "the weights' width")] * 3
        require_equal(len(sizes), 3, "the length of qkv_hidden_sizes and 3")
        for size in sizes:
            require_at_least(size, 1, "each hidden size")
        parts = _pieces(projected, sizes, "the weights")
        return [split_heads(part, self.num_heads, "a projection") for part in parts]


def _require_projection(x: Tensor, weights: Tensor) -> None:
    require_rank(x.type, 3, "the input")
    require_rank(weights.type, 2, "the weights")


@operator
class Attention(SelfAttention):
    qkv_hidden_sizes: tuple[int, ...] = ()
    rotary_embedding_dim: int = 0  # It has no effect without do_rotary.

    def expand(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None = None,
        padding: Tensor | None = None,
        past: Tensor | None = None,
        attention_bias: Tensor | None = None,
        past_length: Tensor | None = None,  # Only a shared buffer needs it.
    ) -> list[Tensor]:
        common_dtype(x, weights, bias, past, attention_bias)
        _require_projection(x, weights)
        projected = with_bias(x.widened() @ weights.widened(), bias)
        sizes = self.qkv_hidden_sizes
        results = self.attend_to_self(projected, padding, past, attention_bias, sizes)
        return [result.astype(x.dtype) for result in results]


@operator
class QAttention(SelfAttention):
    """Only the projection is in integers."""

    def expand(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor,
        x_scale: Tensor,
        weight_scale: Tensor,
        padding: Tensor | None = None,
        x_zero: Tensor | None = None,
        weight_zero: Tensor | None = None,
        past: Tensor | None = None,
    ) -> list[Tensor]:
        common_dtype(bias, past)
        _require_projection(x, weights)
        product = MatMulIntegerToFloat()
        projected = product(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
        results = self.attend_to_self(projected.widened(), padding, past)
        return [result.astype(bias.dtype) for result in results]


@operator
class MultiHeadAttention(PaddedAttention):
    """Its further outputs are the keys and the values so far, and the masked scores."""

    def expand(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        bias: Tensor | None = None,
        padding: Tensor | None = None,
        attention_bias: Tensor | None = None,
        past_key: Tensor | None = None,
        past_value: Tensor | None = None,
        past_length: Tensor | None = None,
        beams: Tensor | None = None,
    ) -> list[Tensor]:
        if past_length is not None or beams is not None:
            raise UnsupportedError("past_sequence_length and cache_indirection are not supported")
        common_dtype(query, key, value, bias, attention_bias, past_key, past_value)
        q, k, v = self._unpacked(query, key, value)
        q, k, v = self._heads(q, k, v, bias)
        past: Dim = 0
        if past_key is not None and past_value is not None:
            k, v = _appended(past_key, k, "past_key"), _appended(past_value, v, "past_value")
            past = past_key.shape[2]
        elif past_key is not past_value:
            raise ModelError("needs both past_key and past_value, or neither")
        shape = checked_scores_shape(q.type, k.type, v.type)
        masks = self.masks(shape, past, padding, attention_bias)
        results = [self.attend(q, k, v, masks), k, v]
        if self.outputs > 3:
            stages = self.scores(q, k, masks)
            scores, in_range = stages.masked, stages.in_range
            scores = (
                scores if in_range is None else where(in_range, scores, finite_range(FLOAT32)[0])
            )
            results.append(scores.astype(q.dtype))
        return results

    def _unpacked(self, query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
        """A packed input is [batch, length, heads, parts, size]."""
        if value is not None:
            if key is None:
                raise ModelError("has a value but no key")
            return [query, key, value]
        packed, count, parts = (query, 3, []) if key is None else (key, 2, [query])
        require_rank(packed.type, 5, "a packed input")
        batch, length, _, _, size = packed.shape
        require_shape(packed.type, (batch, length, self.num_heads, count, size), "a packed input")
        shape = (batch, length, self.num_heads * size)
        return parts + [packed.narrow(3, i, i + 1).reshape(*shape) for i in range(count)]

    def _heads(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> list[Tensor]:
        """Keys and values that come as heads are a cache, which has had its bias already."""
        require_rank(q.type, 3, "the query")
        require_rank(v.type, 3, "the value", or_more=True)
        parts = [q, k, v]
        if bias is not None:
            width = v.shape[2] if v.rank == 3 else v.shape[1] * v.shape[3]
            biases = _pieces(bias, [q.shape[2], q.shape[2], width], "the bias")
            pairs = zip(parts, biases, strict=True)
            parts = [with_bias(part, own) if part.rank == 3 else part for part, own in pairs]
        named = zip(parts, ("the query", "the key", "the value"), strict=True)
        return [split_heads(part, self.num_heads, name) for part, name in named]
