"""Where along an axis the greatest or the least element is."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from interp.ir.dtypes import INT64, Array
from interp.ir.guards import require_at_least
from interp.ir.types import TensorType
from interp.ops.arrays import widen
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_real


class ArgReduction(Operator):
    """NaN is the most extreme value, as it is for ReduceMax and ReduceMin."""

    find: ClassVar[Callable[..., Array]]
    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_real(x)
        axis = checked_axis(self.axis, x.rank)
        require_at_least(x.shape[axis], 1, f"the size of axis {axis}")
        return (x.with_dim(axis, 1) if self.keepdims else x.without_axis(axis)).with_dtype(INT64)

    def eval(self, x: Array) -> Array:
        searched = widen(np.flip(x, self.axis) if self.select_last_index else x)
        found = type(self).find(searched, self.axis, keepdims=self.keepdims).astype(INT64)
        return x.shape[self.axis] - 1 - found if self.select_last_index else found


@operator
class ArgMax(ArgReduction):
    find = np.argmax


@operator
class ArgMin(ArgReduction):
    find = np.argmin
