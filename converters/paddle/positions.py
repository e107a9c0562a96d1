"""Tensors of indices, for sizes that the run may have to tell."""

from interp.ops.layout.reshape import Reshape
from interp.ops.layout.sizes import Range, Size
from interp.ops.tensor import Tensor

from .sizes import shape_of, size_of


def up_to(count: Tensor) -> Tensor:
    """0, 1, ..., `count` - 1."""
    return Range()(0, count.reshape(), 1)


def positions(x: Tensor, axis: int) -> Tensor:
    """The indices along one axis of `x`, as a vector."""
    return up_to(size_of(x, axis))


def numbered(x: Tensor) -> Tensor:
    """Where each element is in the flattened `x`."""
    return Reshape(allowzero=True)(up_to(Size()(x)), shape_of(x))
