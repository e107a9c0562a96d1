"""Operations on the bits of integers."""

from typing import Literal

from interp.ir.dtypes import Array
from interp.ir.types import TensorType
from interp.ops.elementwise.base import Binary, Elementwise
from interp.ops.registry import operator
from interp.ops.rules import require_integer


class Bitwise(Binary):
    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_integer(a)
        return super().infer(a, b)


@operator
class BitwiseAnd(Bitwise):
    def eval(self, a: Array, b: Array) -> Array:
        return a & b


@operator
class BitwiseOr(Bitwise):
    def eval(self, a: Array, b: Array) -> Array:
        return a | b


@operator
class BitwiseXor(Bitwise):
    def eval(self, a: Array, b: Array) -> Array:
        return a ^ b


@operator
class BitShift(Bitwise):
    """A shift. A count that is negative, or at least the width, shifts every bit out."""

    direction: Literal["LEFT", "RIGHT"]

    def eval(self, a: Array, b: Array) -> Array:
        return a << b if self.direction == "LEFT" else a >> b


@operator
class BitwiseNot(Elementwise):
    def infer(self, x: TensorType) -> TensorType:
        require_integer(x)
        return x

    def eval(self, x: Array) -> Array:
        return ~x
