"""The core that all attention operators share, and that backends fuse."""

import numpy as np

from interp.ir.dtypes import BOOL, INT64, Array
from interp.ir.guards import require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import in_float32, zeros_like
from interp.ops.gradients import Outputs
from interp.ops.linalg.matmul import MatMul
from interp.ops.nn.attention_blocks import array_matmul_within, query_blocks
from interp.ops.nn.attention_gradient import DotProductAttentionGradient
from interp.ops.nn.attention_scores import AttentionScores, Masks, matmul_within
from interp.ops.registry import operator
from interp.ops.rules import (
    broadcast_shapes,
    require_broadcasts_to,
    require_dtype,
    require_float,
    require_rank,
    same_dtype,
)
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError

_MASK_INPUT = 3


@operator
class DotProductAttention(AttentionScores):
    """`softmax(q @ kᵀ * scale + mask) @ v`, for q [..., S, D], k [..., T, D] and v [..., T, E].

    Leading axes broadcast as in MatMul. The scores, [..., S, T], are made in this order:

    1. A `softcap` other than 0 turns each scaled product `s` into `softcap * tanh(s / softcap)`.
    2. Where `visible` is false the score becomes 0, even if the product is not finite.
    3. `mask` is added. It and `visible` broadcast to the scores.
    4. A query reads only the keys `j` with `starts <= j < ends`. The other keys, their values and
       their masks have no effect on it, even if they are NaN. Both are int64, broadcast to
       [..., S, 1] and may lie outside [0, T]. They come together, and with `zero_masked_rows`, so
       that a query with an empty range gives zeros.
    5. `sinks`, which broadcasts to [..., S, 1], is one more score of each row. It takes its share
       of the softmax, and has no value.
    """

    def infer(
        self,
        q: TensorType,
        k: TensorType,
        v: TensorType,
        mask: TensorType | None = None,
        visible: TensorType | None = None,
        starts: TensorType | None = None,
        ends: TensorType | None = None,
        sinks: TensorType | None = None,
    ) -> TensorType:
        require_float(q, "the query")
        dtype = same_dtype(q, k, v, mask, sinks)
        for name, x in (("the query", q), ("the key", k), ("the value", v)):
            require_rank(x, 2, name, or_more=True)
        columns = k.with_shape((*k.shape[:-2], k.shape[-1], k.shape[-2]))
        *rows, keys = MatMul().infer(q, columns).shape
        require_equal(keys, v.shape[-2], "the numbers of keys and values")
        if (starts is None) != (ends is None) or (starts and not self.zero_masked_rows):
            raise ModelError("needs starts and ends together, and with zero_masked_rows")
        for name, given, own_dtype, width in (
            ("the mask", mask, dtype, keys),
            ("what is visible", visible, BOOL, keys),
            ("the starts", starts, INT64, 1),
            ("the ends", ends, INT64, 1),
            ("the sinks", sinks, dtype, 1),
        ):
            if given is not None:
                require_dtype(given, own_dtype, name)
                require_broadcasts_to(given, (*rows, width), name)
        outer = broadcast_shapes(rows[:-1], v.shape[:-2])
        return TensorType(dtype, (*outer, rows[-1], v.shape[-1]))

    @in_float32
    def eval(self, q: Array, k: Array, v: Array, *masks: Array | None) -> Array:
        outer = np.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
        y = zeros_like(q, (*outer, q.shape[-2], v.shape[-1]))
        for block in query_blocks(self, q, k, Masks(*masks)):
            values = v[..., block.keys, :]
            y[..., block.queries, :] = array_matmul_within(block.is_read, block.weights, values)
        return y

    def expand(self, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor | None) -> Tensor:
        scores = self.stages(q.widened() @ k.widened().swapaxes(-1, -2), Masks(*masks))
        return matmul_within(scores.is_read, scores.weights, v.widened()).astype(q.dtype)

    def grad(
        self, out: Outputs, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor | None
    ) -> list[Tensor | None]:
        return self.gradients(out.grad, q, k, v, Masks(*masks), of_mask=_MASK_INPUT in out.wanted)

    def gradients(
        self, dy: Tensor, q: Tensor, k: Tensor, v: Tensor, masks: Masks[Tensor], *, of_mask: bool
    ) -> list[Tensor | None]:
        """Return a gradient for each input, not yet summed over the axes that it broadcasts."""
        op = DotProductAttentionGradient(**self.set_attributes(), of_mask=of_mask)
        dq, dk, dv, *others = apply(op, dy, q, k, v, *masks)
        dmask, dsinks = others[0] if of_mask else None, None if masks.sinks is None else others[-1]
        return [dq, dk, dv, *Masks(mask=dmask, sinks=dsinks)]
