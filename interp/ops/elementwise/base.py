"""What elementwise operators share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import Array
from interp.ir.types import TensorType, Undetermined
from interp.ops.operator import Operator
from interp.ops.rules import broadcast_shapes, require_float, require_number, same_dtype


class Elementwise(Operator):
    """An operator whose one result depends only on the inputs at each position."""


class Unary(Elementwise):
    def infer(self, x: TensorType) -> TensorType:
        require_number(x)
        return x


class FloatUnary(Elementwise):
    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return x


class Binary(Elementwise):
    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_number(a)
        return TensorType(same_dtype(a, b), broadcast_shapes(a.shape, b.shape))


def track_each(rule: Callable[..., Dim | None], *inputs: TensorType) -> Array:
    """Apply `rule` to the broadcast entries of `inputs`, wherever all of them are known."""
    entries = [x.entries for x in inputs]
    if any(entry is None for entry in entries):
        raise Undetermined

    def known(*dims: Any) -> Dim | None:
        return None if None in dims else rule(*dims)

    return np.asarray(np.frompyfunc(known, len(inputs), 1)(*entries), dtype=object)


def is_all(x: Array | None, number: float) -> bool:
    return x is not None and x.size == 1 and bool(x.item() == number)
