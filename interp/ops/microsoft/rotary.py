"""ONNX Runtime's spelling of rotary embeddings."""

from interp.ir.guards import require_divisible
from interp.ops.microsoft.base import Contrib
from interp.ops.microsoft.scores import indices
from interp.ops.nn import rotary
from interp.ops.quantization.linear import scalar
from interp.ops.registry import operator
from interp.ops.rules import require_rank
from interp.ops.tensor import Tensor
from interp.support.errors import ModelError, UnsupportedError


@operator
class RotaryEmbedding(Contrib):
    """Positions of rank below 2 are one number, from which every row counts on."""

    interleaved: bool = False
    num_heads: int = 0
    rotary_embedding_dim: int = 0
    scale: float = 1.0
    is_packed_batching: bool = False  # It only lifts a limit on the length that is not set here.

    def expand(self, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        if self.scale != 1:
            raise UnsupportedError(f"has scale={self.scale}, and only 1 is supported")
        require_rank(x.type, 3, "the input", or_more=True)
        require_rank(cos.type, 2, "the cosines")
        if positions.rank < 2:
            positions = (scalar(positions, "position_ids") + indices(x.shape[-2])).unsqueeze(0)
        rotate = rotary.RotaryEmbedding(
            interleaved=self.interleaved, rotary_embedding_dim=self.rotary_embedding_dim
        )
        if self.num_heads or x.rank != 3:
            return rotate.replace(num_heads=self.num_heads)(x, cos, sin, positions)
        if self.rotary_embedding_dim:
            raise ModelError("needs num_heads along with rotary_embedding_dim")
        size = 2 * cos.shape[1]
        heads = x.reshape(
            *x.shape[:2], require_divisible(x.shape[2], size, "the hidden size"), size
        )
        return rotate(heads.swapaxes(1, 2), cos, sin, positions).swapaxes(1, 2).reshape(*x.shape)
