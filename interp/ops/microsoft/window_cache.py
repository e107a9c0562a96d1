"""A KV cache of a fixed capacity, which holds a sliding window of the latest tokens."""

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT64, INT64
from interp.ir.types import TensorType
from interp.ops.elementwise.arithmetic import Max, Min
from interp.ops.layout.gather import Gather
from interp.ops.layout.sizes import arange
from interp.ops.microsoft.kv_cache import UpdateKVCache
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor, as_tensor, where


def evicted_tokens(tokens: Tensor, capacity: Dim, window: int) -> Tensor:
    """Return how many tokens a cache has dropped, of the `tokens` that it has been given.

    When one more would not fit, it drops all but that token's window. So it seldom has to shift.
    """
    at_once = as_tensor(capacity - window + 1)
    excess = Max()(tokens - capacity, 0) + (at_once - 1)
    # Floats divide such counts exactly, and need no check for a divisor of 0.
    return (excess.astype(FLOAT64) / at_once.astype(FLOAT64)).astype(INT64) * at_once


class SlideKVCache(Operator):
    """The next contents of a windowed cache, and the *context* that its new tokens attend to.

    Tokens are [batch, heads, length, size], and counts are [batch, 1]. A row's context is the first
    `kept` tokens of its past, and then the new ones. Its cache gets those from `first` up to `end`,
    which fit, and then zeros. An update in place leaves the later slots as they are.

    A single new token finds its whole window in the cache. Its context may then hold anything, as
    may the slots of any context after its new tokens.
    """

    domain = "interp"

    def infer(self, past: TensorType, new: TensorType, *counts: TensorType) -> list[TensorType]:
        cache = past.without_contents()
        return [cache, cache.with_dim(2, past.shape[2] + new.shape[2])]

    def expand(
        self, past: Tensor, new: Tensor, kept: Tensor, first: Tensor, end: Tensor
    ) -> list[Tensor]:
        batch, heads, capacity, size = past.shape
        length = capacity + new.shape[2]
        context = UpdateKVCache()(past, new, kept, length)
        chosen = (first + arange(capacity)).unsqueeze(1)
        first_rows = arange(batch * heads).reshape(batch, heads, 1) * length
        rows = context.reshape(batch * heads * length, size)
        cache = Gather()(rows, first_rows + Min()(chosen, length - 1))
        return [where((chosen < end.unsqueeze(1)).unsqueeze(3), cache, 0), context]
