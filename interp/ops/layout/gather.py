"""Reading elements by index. A negative index counts from the end; one out of range is an error."""

import numpy as np

from interp.ir.dtypes import Array
from interp.ir.types import TensorType
from interp.ops.arrays import checked_indices
from interp.ops.layout.base import Movement
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_integer


@operator
class Gather(Movement):
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_integer(indices, "the indices")
        axis = checked_axis(self.axis, x.rank)
        return x.with_shape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def eval(self, x: Array, indices: Array) -> Array:
        taken = np.take(x, checked_indices(indices.ravel(), x.shape[self.axis]), self.axis)
        return taken.reshape(self.infer(TensorType.of(x), TensorType.of(indices)).shape)
