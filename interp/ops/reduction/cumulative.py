"""Running totals along an axis."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from interp.ir.dtypes import FLOAT64, Array
from interp.ir.types import TensorType
from interp.ops.arrays import in_float32
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    checked_axis,
    require_float,
    require_integer,
    require_number,
    require_rank,
    require_single,
)


class Cumulative(Operator):
    """An `exclusive` total leaves out the element at its own position."""

    accumulate: ClassVar[Callable[..., Array]]
    neutral: ClassVar[int]
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        require_number(x)
        require_rank(x, 1, "the input", or_more=True)
        require_integer(axis, "the axis")
        require_single(axis, "the axis")
        for chosen in axis.as_ints() or ():
            checked_axis(chosen, x.rank)
        return x

    @in_float32
    def eval(self, x: Array, axis: Array) -> Array:
        along, step = checked_axis(int(axis.item()), x.ndim), -1 if self.reverse else 1
        result = np.full_like(x, self.neutral, order="C")
        terms, totals = (np.moveaxis(y, along, 0)[::step] for y in (x, result))
        if self.exclusive:
            terms, totals = terms[:-1], totals[1:]
        totals[...] = type(self).accumulate(terms, 0, x.dtype)
        return result


@operator
class CumSum(Cumulative):
    accumulate, neutral = np.cumsum, 0


@operator
class CumProd(Cumulative):
    accumulate, neutral = np.cumprod, 1


@operator
class LogCumSumExp(Operator):
    host_only = True
    axis: int = 0

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        checked_axis(self.axis, x.rank)
        return x

    def eval(self, x: Array) -> Array:
        """In float32, a long run of small terms would each be rounded away."""
        return np.logaddexp.accumulate(x.astype(FLOAT64), self.axis).astype(x.dtype)
