"""The transpose of Gather."""

import math

from interp.ir.dims import unknown_dim
from interp.ir.dtypes import FLOAT64, INT64, Array
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, checked_indices
from interp.ops.layout.reshape import Expand
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_float, require_integer, require_shape, scalar_dim
from interp.ops.tensor import Tensor, concat


@operator
class GatherGradient(Operator):
    """Zeros of `size` along `axis`, to which each slice of `grad` is added at its index.

    As in Gather's result, the indices' axes stand in `grad` where the result has `axis`.
    """

    domain = "interp"
    axis: int = 0

    def infer(self, grad: TensorType, indices: TensorType, size: TensorType) -> TensorType:
        require_float(grad, "the gradient")
        require_integer(indices, "the indices")
        length = scalar_dim(size, "the size")
        axis = checked_axis(self.axis, grad.rank - indices.rank + 1)
        before, after = grad.shape[:axis], grad.shape[axis + indices.rank :]
        require_shape(grad, before + indices.shape + after, "the gradient")
        return grad.with_shape([*before, unknown_dim() if length is None else length, *after])

    def eval(self, grad: Array, indices: Array, size: Array) -> Array:
        shape = self.infer(*map(TensorType.of, (grad, indices, size))).static_shape
        assert shape is not None
        xp, axis = array_module(grad), self.axis % len(shape)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        indices = checked_indices(indices.ravel(), shape[axis])
        rows = xp.arange(outer)[:, None] * shape[axis] + indices
        offsets = rows[..., None] * inner + xp.arange(inner)
        sums: Array = xp.bincount(offsets.ravel(), grad.ravel().astype(FLOAT64), math.prod(shape))
        return sums.astype(grad.dtype).reshape(shape)

    def expand(self, grad: Tensor, indices: Tensor, size: Tensor) -> Tensor:
        shape = self.infer(grad.type, indices.type, size.type).shape
        axis, count = self.axis % len(shape), indices.type.size
        before, after = shape[:axis], shape[axis + 1 :]
        updates = grad.widened().reshape(*before, count, *after)
        targets = indices.astype(INT64).reshape(count, *[1] * len(after))
        zeros = Expand()(updates.like(0), concat([before, size.astype(INT64).reshape(1), after], 0))
        sums = zeros.scatter_add(axis, targets.broadcast_to(*updates.shape), updates)
        return sums.astype(grad.dtype)
