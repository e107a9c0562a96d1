"""Sizes that are given as scalar inputs."""

from interp.ir.dims import Dim, unknown_dim
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType
from interp.ops.rules import require_integer, require_single


def scalar_size(x: TensorType, name: str, *, least: int = 1) -> Dim:
    """The one element of `x`, or a new symbol if it depends on data."""
    require_integer(x, name)
    require_single(x, name)
    size = None if x.entries is None else x.as_dims()[0]
    if size is None:
        return unknown_dim()
    require_at_least(size, least, name)
    return size
