"""Sizes and indices, computed in the graph: a translation never embeds a symbolic dim."""

from collections.abc import Sequence

from interp.ir.dtypes import INT64
from interp.ops.layout.reshape import Expand, Reshape
from interp.ops.layout.sizes import Range, Shape, Size
from interp.ops.tensor import Tensor, as_tensor, concat

END = 2**63 - 1
"""A slice bound beyond any axis."""


def shape_of(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return (Shape(start=start) if end is None else Shape(start=start, end=end))(x)


def size_of(x: Tensor, axis: int) -> Tensor:
    """Return `x.shape[axis]`, as a vector of one int64."""
    return shape_of(x, axis, axis + 1 or None)


def joined(parts: Sequence[Tensor | int]) -> Tensor:
    vectors = [part if isinstance(part, Tensor) else as_tensor([part]) for part in parts]
    return concat([vector.astype(INT64) for vector in vectors], 0) if vectors else as_tensor([])


def reshaped(x: Tensor, *parts: Tensor | int) -> Tensor:
    """Reshape `x` to the concatenated `parts`. One size may be -1, and 0 means 0."""
    return Reshape(allowzero=True)(x, joined(parts))


def up_to(count: Tensor) -> Tensor:
    """Return 0, 1, ..., `count` - 1."""
    return Range()(0, count.reshape(), 1)


def positions(x: Tensor, axis: int) -> Tensor:
    return up_to(size_of(x, axis))


def numbered(x: Tensor) -> Tensor:
    """Return the flat index of each element, in the shape of `x`."""
    return Reshape(allowzero=True)(up_to(Size()(x)), shape_of(x))


def filled(like: Tensor, fill: float | Tensor, shape: Tensor) -> Tensor:
    """Broadcast `fill` to `shape`. A number takes the dtype of `like`."""
    return Expand()(like.like(fill), shape)
