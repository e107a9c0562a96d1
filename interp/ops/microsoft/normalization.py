"""Layer normalisations, with the sums that transformers put before them."""

from typing import Literal

from interp.ir.dtypes import FLOAT32, INT32, DType
from interp.ir.guards import require_at_least
from interp.ops.layout.gather import Gather
from interp.ops.microsoft.base import Contrib, require_one_dtype, with_bias
from interp.ops.nn.normalization import LayerNormalization, RMSNormalization
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_rank, require_shape
from interp.ops.tensor import Tensor, full
from interp.support.errors import ModelError


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float) -> Tensor:
    beta = None if beta is None else beta.widened()
    return LayerNormalization(epsilon=epsilon)(x, gamma.widened(), beta)


@operator
class SimplifiedLayerNormalization(Operator):
    """RMSNormalization, which ONNX Runtime had in the default domain before ONNX did."""

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32
    outputs: int = 1

    def expand(self, x: Tensor, scale: Tensor) -> list[Tensor]:
        norm = RMSNormalization(axis=self.axis, epsilon=self.epsilon, stash_type=self.stash_type)
        y = norm(x, scale)
        if self.outputs == 1:
            return [y]
        return [y, norm.normalize(x.astype(self.stash_type))[1]]


class SkipNormalization(Contrib):
    """A normalisation of `x + skip + bias`.

    Further outputs are the mean, the inverse standard deviation and that sum. Models often want the
    sum and never the statistics, which therefore get nodes of their own.
    """

    epsilon: float = 1e-12
    outputs: int = 1

    def summed(self, x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
        require_rank(x.type, 1, "the input", or_more=True)
        require_broadcasts_to(skip.type, x.shape, "skip")
        return with_bias(x.widened() + skip.widened(), bias)

    def inverse_rms(self, x: Tensor) -> Tensor:
        return RMSNormalization(epsilon=self.epsilon).normalize(x)[1]


@operator
class SkipLayerNormalization(SkipNormalization):
    def expand(
        self,
        x: Tensor,
        skip: Tensor,
        gamma: Tensor,
        beta: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> list[Tensor]:
        require_one_dtype(x, skip, gamma, beta, bias)
        total = self.summed(x, skip, bias)
        y = _layer_norm(total, gamma, beta, self.epsilon).astype(x.dtype)
        if self.outputs == 1:
            return [y]
        mean = total.mean(-1, keepdims=True)
        return [y, mean, self.inverse_rms(total - mean), total.astype(x.dtype)]


@operator
class SkipSimplifiedLayerNormalization(SkipNormalization):
    def expand(
        self, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None
    ) -> list[Tensor]:
        require_one_dtype(x, skip, gamma, bias)
        total = self.summed(x, skip, bias)
        y = RMSNormalization(epsilon=self.epsilon)(total, gamma.widened()).astype(x.dtype)
        if self.outputs == 1:
            return [y]
        mean = full((*x.shape[:-1], 1), 0, total.dtype)
        return [y, mean, self.inverse_rms(total), total.astype(x.dtype)]


@operator
class EmbedLayerNormalization(Contrib):
    """BERT's embeddings. Further outputs: each row's count of ones in the mask, and the sum."""

    epsilon: float = 1e-12
    mask_index_type: Literal[0, 1] = 1  # It only declares whether the second output is used.

    def expand(
        self,
        ids: Tensor,
        segment_ids: Tensor | None,
        words: Tensor,
        positions: Tensor,
        segments: Tensor | None,
        gamma: Tensor,
        beta: Tensor,
        mask: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> list[Tensor]:
        require_rank(ids.type, 2, "input_ids")
        require_rank(words.type, 2, "word_embedding")
        require_one_dtype(words, positions, segments, gamma, beta)
        total = Gather()(words, ids).widened()
        total = _plus_embedding(total, _at_positions(positions, position_ids, ids), "position")
        if segment_ids is not None and segments is not None:
            total = _plus_embedding(total, Gather()(segments, segment_ids), "segment")
        elif segment_ids is not segments:
            raise ModelError("needs both segment_ids and segment_embedding, or neither")
        y = _layer_norm(total, gamma, beta, self.epsilon)
        return [y.astype(words.dtype), _count_ones(mask, ids), total.astype(words.dtype)]


def _at_positions(table: Tensor, position_ids: Tensor | None, ids: Tensor) -> Tensor:
    require_rank(table.type, 2, "position_embedding")
    if position_ids is not None:
        return Gather()(table, position_ids)
    require_at_least(table.shape[0], ids.shape[1], "the number of position embeddings")
    return table.narrow(0, 0, ids.shape[1]).reshape(ids.shape[1], table.shape[1])


def _plus_embedding(total: Tensor, embedding: Tensor, kind: str) -> Tensor:
    require_broadcasts_to(embedding.type, total.shape, f"the {kind} embedding")
    return total + embedding.widened()


def _count_ones(mask: Tensor | None, ids: Tensor) -> Tensor:
    if mask is None:
        return full(ids.shape[:1], 0, INT32)
    require_shape(mask.type, ids.shape, "the mask")
    return mask.equals(1).astype(INT32).sum(1)
