"""Operators that seed and sum gradients. A gradient has its value's type, even a sequence's."""

from typing import TypeGuard

from interp.ir.dtypes import FLOAT32, is_float, is_narrow_float
from interp.ir.guards import may_assume, require_equal
from interp.ir.types import Data, SequenceType, TensorType, Type, is_array, is_sequence
from interp.ops.arrays import array_module, on_one_device, widen, zeros_like
from interp.ops.control.subgraphs import mapped
from interp.ops.gradients import Outputs
from interp.ops.layout.base import zero_of
from interp.ops.layout.reshape import Expand
from interp.ops.layout.selection import NonZero
from interp.ops.layout.sizes import Shape
from interp.ops.operator import Operator
from interp.ops.reduction.reduce import ReduceSum
from interp.ops.registry import operator
from interp.ops.rules import require_shape
from interp.ops.tensor import Tensor
from interp.support.persistent import PersistentList


@operator
class ZerosLike(Operator):
    domain = "interp"
    piecewise_constant = True

    def infer(self, x: Type) -> Type:
        return x

    def eval(self, x: Data) -> Data:
        if isinstance(x, PersistentList):
            return x.zeros_like(self.eval)
        if isinstance(x, list):
            return [self.eval(item) for item in x]
        return zeros_like(x, x.shape) if is_array(x) else x

    def expand(self, x: Tensor) -> Tensor:
        if _has_sequence_type(x):
            return mapped(self, x)
        return Expand()(zero_of(x.dtype), Shape()(x) if x.type.dims is None else x.shape)


@operator
class Accumulate(Operator):
    """The sum of two gradients of one value, in the dtype of the first. Non-floats stay zero."""

    domain = "interp"

    def infer(self, a: Type, b: Type) -> Type:
        return a

    def eval(self, a: Data, b: Data) -> Data:
        if isinstance(a, PersistentList) and isinstance(b, PersistentList):
            return a.added(b, self.eval)
        if is_sequence(a):
            return [self.eval(*pair) for pair in zip(a, b, strict=True)]
        if not (is_array(a) and is_float(a.dtype)):
            return a
        a, b = on_one_device([a, b])
        return array_module(a).asarray(a + b.astype(a.dtype, copy=False))

    def expand(self, a: Tensor, b: Tensor) -> Tensor:
        if _has_sequence_type(a):
            return mapped(self, a, b)
        return a + b.astype(a.dtype) if is_float(a.dtype) else a

    def grad(self, out: Outputs, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return out.grad, out.grad


class Widen(Operator):
    """A narrow float in float32, for a sum of many gradients. Any other value stays as it is."""

    domain = "interp"

    def infer(self, x: Type) -> Type:
        return x.with_dtype(FLOAT32) if _is_narrow(x) else x

    def eval(self, x: Data) -> Data:
        return widen(x) if is_array(x) else x

    def expand(self, x: Tensor) -> Tensor:
        return x.widened() if _is_narrow(x.value.type) else x

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad


class Narrow(Operator):
    """The inverse of `Widen`: a sum of gradients, rounded to the dtype of `like`."""

    domain = "interp"

    def infer(self, total: Type, like: Type) -> Type:
        if isinstance(total, TensorType) and _is_narrow(like):
            return total.with_dtype(like.dtype)
        return total

    def eval(self, total: Data, like: Data) -> Data:
        return total.astype(like.dtype, copy=False) if is_array(like) else total

    def expand(self, total: Tensor, like: Tensor) -> Tensor:
        return total.astype(like.dtype) if _is_narrow(like.value.type) else total

    def grad(self, out: Outputs, total: Tensor, like: Tensor) -> tuple[Tensor, None]:
        return out.grad, None


def _is_narrow(type_: Type) -> TypeGuard[TensorType]:
    return isinstance(type_, TensorType) and is_narrow_float(type_.dtype)


@operator
class Seed(Operator):
    """The gradient that a caller gives for `value`, checked against it."""

    domain = "interp"

    def infer(self, given: Type, value: Type) -> Type:
        if isinstance(given, TensorType) and isinstance(value, TensorType):
            require_shape(given, value.shape, "the given gradient")
        if isinstance(given, SequenceType) and isinstance(value, SequenceType):
            grads, items = given.items, value.items
            if grads is not None and items is not None:
                what = "the lengths of the sequence and its gradient"
                require_equal(len(grads), len(items), what)
                for pair in zip(grads, items, strict=True):
                    self.infer(*pair)
        return value

    def eval(self, given: Data, value: Data) -> Data:
        if is_sequence(value):
            return [self.eval(*pair) for pair in zip(given, value, strict=True)]
        return given.astype(value.dtype, copy=False)

    def expand(self, given: Tensor, value: Tensor) -> Tensor:
        if _has_sequence_type(value):
            return mapped(self, given, value)
        return given.astype(value.dtype)

    def grad(self, out: Outputs, given: Tensor, value: Tensor) -> tuple[Tensor, None]:
        return out.grad, None


def _has_sequence_type(x: Tensor) -> bool:
    return isinstance(x.value.type, SequenceType)


def unbroadcast(grad: Tensor, like: Tensor) -> Tensor:
    """Sum `grad` over the axes along which `like` was broadcast, and give it that type.

    A `grad` that lacks some of the axes of `like` is repeated along them.
    """
    if grad.rank < like.rank:
        grad = grad.unsqueeze(*range(like.rank - grad.rank))
    extra = grad.rank - like.rank
    pairs = list(zip(like.shape, grad.shape[extra:], strict=True))
    summed = [extra + i for i, (own, other) in enumerate(pairs) if own == 1 and other != 1]
    if extra or summed:
        grad = grad.sum([*range(extra), *summed], keepdims=True)
        grad = grad.squeeze(*range(extra)) if extra else grad
    # A plan broadcasts only a literal 1. Elsewhere a symbol may turn out to be one.
    if not may_assume() and any(own != other and not isinstance(own, int) for own, other in pairs):
        axes = NonZero()(Shape()(like).equals(1)).reshape(-1)
        grad = ReduceSum(noop_with_empty_axes=True)(grad, axes)
    return grad.broadcast_to(*like.shape).astype(like.dtype) if grad.type != like.type else grad
