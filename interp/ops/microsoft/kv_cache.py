"""The update of a KV cache, which grouped-query attention expands into."""

from interp.ops.elementwise.arithmetic import Min
from interp.ops.layout.gather import Gather
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor, concat, full, where


class UpdateKVCache(Operator):
    """A KV cache: each row's past up to its start, its new tokens, and then zeros.

    Tokens are [batch, heads, length, size]. `starts` is [batch, 1], and none is beyond the
    past's length. The result has `capacity` slots. An update in place leaves the past's later
    slots as they are, as ONNX Runtime does: no query reads them.
    """

    domain = "interp"

    def expand(self, past: Tensor, new: Tensor, starts: Tensor, capacity: Tensor) -> Tensor:
        (batch, heads, length, size), cached = new.shape, past.shape[2]
        slots, stored = arange(capacity), cached + length + 1
        sources = concat([past, new, full((batch, heads, 1, size), 0, new.dtype)], 2)
        chosen = where(slots < starts, slots, Min()(slots - starts, length) + cached)
        first_rows = arange(batch * heads).reshape(batch, heads, 1) * stored
        rows = sources.reshape(batch * heads * stored, size)
        return Gather()(rows, first_rows + chosen.unsqueeze(1))
