"""What operators that only move elements share."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import STRING, Array, DType
from interp.ir.types import TensorType, Undetermined
from interp.ops.operator import Operator
from interp.support.limits import RANK


class Movement(Operator):
    """An operator that only rearranges elements, so that `eval` works on symbolic ones too."""

    moved: ClassVar[int | None] = 1
    """The number of leading inputs that hold the elements, or None for all."""

    def track(self, *inputs: TensorType | None) -> Array:
        count = len(inputs) if self.moved is None else self.moved
        arrays = [x and (x.entries if i < count else x.value) for i, x in enumerate(inputs)]
        if any(x and array is None for x, array in zip(inputs, arrays, strict=True)):
            raise Undetermined
        return self.eval(*arrays)


def zero_of(dtype: DType) -> Array:
    return np.array("", STRING) if dtype == STRING else np.zeros((), dtype)


def unknown_dims(rank: Dim) -> list[Dim] | None:
    if not isinstance(rank, int):
        return None
    RANK.require(rank)
    return [unknown_dim() for _ in range(rank)]


def all_known(dims: Sequence[Dim | None]) -> list[Dim]:
    if None in dims:
        raise Undetermined
    return [dim for dim in dims if dim is not None]
