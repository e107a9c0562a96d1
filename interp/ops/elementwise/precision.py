"""Rounding to the precision of a narrower float."""

from interp.ir.dtypes import Array, DType
from interp.ops.elementwise.base import FloatUnary


class RoundTo(FloatUnary):
    """Rounding to the nearest number that the dtype `to` holds, keeping the input's dtype."""

    domain = "interp"
    to: DType

    def eval(self, x: Array) -> Array:
        return x.astype(self.to).astype(x.dtype)
