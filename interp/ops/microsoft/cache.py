"""Writing new tokens into a cache of keys or values."""

from interp.ops.elementwise.arithmetic import Min
from interp.ops.layout.gather import Gather
from interp.ops.microsoft.scores import indices
from interp.ops.operator import Operator
from interp.ops.tensor import Tensor, concat, full, where


class WrittenCache(Operator):
    """Each row's past up to its start, then its new tokens, then zeros. A device copies them once.

    Tokens are [batch, heads, length, size]. `starts` is [batch, 1], and none is beyond the past's
    length. `places` counts the tokens of the result.
    """

    domain = "interp"

    def expand(self, past: Tensor, new: Tensor, starts: Tensor, places: Tensor) -> Tensor:
        (batch, heads, length, size), kept = new.shape, past.shape[2]
        stored = kept + length + 1
        sources = concat([past, new, full((batch, heads, 1, size), 0, new.dtype)], 2)
        chosen = where(places < starts, places, Min()(places - starts, length) + kept)
        first_rows = indices(batch * heads).reshape(batch, heads, 1) * stored
        rows = sources.reshape(batch * heads * stored, size)
        return Gather()(rows, first_rows + chosen.unsqueeze(1))
