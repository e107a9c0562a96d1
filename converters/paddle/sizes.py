"""Sizes as tensors. A translation never puts a symbolic dim into the graph: it reads it there."""

from collections.abc import Sequence

from interp.ir.dtypes import INT64
from interp.ops.layout.reshape import Reshape
from interp.ops.layout.sizes import Shape
from interp.ops.tensor import Tensor, as_tensor, concat


def shape_of(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    """`x.shape[start:end]`, as a vector of int64."""
    return (Shape(start=start) if end is None else Shape(start=start, end=end))(x)


def size_of(x: Tensor, axis: int) -> Tensor:
    """`x.shape[axis]`, as a vector of one int64."""
    return shape_of(x, axis, axis + 1 or None)


def joined(parts: Sequence[Tensor | int]) -> Tensor:
    """Numbers and vectors of sizes, as one vector."""
    vectors = [part if isinstance(part, Tensor) else as_tensor([part]) for part in parts]
    return concat([vector.astype(INT64) for vector in vectors], 0) if vectors else as_tensor([])


def reshaped(x: Tensor, *parts: Tensor | int) -> Tensor:
    """`x` in the shape that `parts` join to. One size may be -1, and 0 means 0."""
    return Reshape(allowzero=True)(x, joined(parts))
