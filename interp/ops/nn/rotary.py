"""Rotary position embeddings (RoPE)."""

from interp.ir.dims import Dim
from interp.ir.guards import require_at_least, require_divisible, require_equal
from interp.ir.types import TensorType
from interp.ops.layout.gather import Gather
from interp.ops.nn.heads import head_size, split_heads
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_broadcasts_to, require_float, require_rank, same_dtype
from interp.ops.tensor import Tensor, concat


@operator
class RotaryEmbedding(Operator):
    """A rotation of pairs of each head's leading elements: neighbours, or one from each half."""

    interleaved: bool = False
    num_heads: int | None = None
    rotary_embedding_dim: int = 0

    def expand(
        self, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
    ) -> Tensor:
        if x.rank == 3 and self.num_heads is not None:
            # The heads may stay behind the tokens, which saves two transposes.
            size = head_size(x.type, self.num_heads, "the input")
            heads, head_axis = x.reshape(*x.shape[:2], self.num_heads, size), 2
        else:
            heads, head_axis = split_heads(x, self.num_heads, "the input"), 1
        width = self.rotary_embedding_dim or heads.shape[3]
        require_at_least(width, 0, "rotary_embedding_dim")
        y = rotated(heads, head_axis, cos, sin, positions, width, interleaved=self.interleaved)
        return y.reshape(*x.shape)


def rotated(
    x: Tensor,
    head_axis: int,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None,
    width: Dim,
    *,
    interleaved: bool,
) -> Tensor:
    """Rotate the first `width` elements of each head. The heads are axis 1 or 2, of four."""
    require_float(x.type)
    same_dtype(x.type, cos.type, sin.type)
    require_at_least(x.shape[3], width, "the head size")
    pairs = require_divisible(width, 2, "the number of rotated elements")
    shape = (x.shape[0], x.shape[3 - head_axis], pairs)
    cos = _for_tokens(cos, positions, shape, "the cosines").unsqueeze(head_axis)
    sin = _for_tokens(sin, positions, shape, "the sines").unsqueeze(head_axis)
    return RotatePairs(interleaved=interleaved)(x.widened(), cos, sin).astype(x.dtype)


class RotatePairs(Operator):
    """The rotation itself, on inputs of rank 4. `cos` and `sin` have a column for each pair."""

    domain = "interp"

    interleaved: bool

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
        return x

    def expand(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        size, pairs = x.shape[3], cos.shape[3]
        if self.interleaved:
            a, b = x.narrow(3, 0, 2 * pairs, 2), x.narrow(3, 1, 2 * pairs, 2)
        else:
            a, b = x.narrow(3, 0, pairs), x.narrow(3, pairs, 2 * pairs)
        parts = [a * cos - b * sin, a * sin + b * cos]
        if self.interleaved:
            zipped = concat([part.unsqueeze(4) for part in parts], 4)
            parts = [zipped.reshape(*x.shape[:3], 2 * pairs)]
        if 2 * pairs != size:
            parts.append(x.narrow(3, 2 * pairs, size))
        return concat(parts, 3).reshape(*x.shape)


def _for_tokens(
    table: Tensor, positions: Tensor | None, shape: tuple[Dim, Dim, Dim], name: str
) -> Tensor:
    """Return the table as [batch, length, pairs]. One row of it may serve the whole batch."""
    require_rank(table.type, 3 if positions is None else 2, name)
    require_equal(table.shape[-1], shape[2], f"the last size of {name} and the number of pairs")
    if positions is not None:
        require_rank(positions.type, 2, "the positions")
        table = Gather()(table, positions)
    require_broadcasts_to(table.type, shape, name)
    return table.widened()
