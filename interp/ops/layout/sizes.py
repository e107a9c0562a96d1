"""Operators that turn sizes into data, and data into sizes."""

import math

import numpy as np

from interp.ir.dims import Dim, ceil_div, maximum, unknown_dim
from interp.ir.dtypes import FLOAT32, INT64, Array, DType, is_integer, is_narrow_float
from interp.ir.guards import assume_at_least
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module
from interp.ops.gradients import Outputs
from interp.ops.layout.base import all_known
from interp.ops.layout.reshape import Expand
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_integer, require_real, require_single, same_dtype
from interp.ops.tensor import Operand, Tensor, as_tensor
from interp.support.errors import ShapeError


@operator
class Dims(Operator):
    """Symbolic sizes as a tensor. Its result's type holds them, and the plan fills them in."""

    domain = "interp"

    def infer(self) -> TensorType:
        raise Undetermined


@operator
class Shape(Operator):
    start: int = 0
    end: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, [unknown_dim() if x.dims is None else len(self.track(x))])

    def eval(self, x: Array) -> Array:
        return np.array(x.shape[self.start : self.end], INT64)

    def track(self, x: TensorType) -> Array:
        return np.array(x.shape[self.start : self.end], object)


@operator
class Size(Operator):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, ())

    def eval(self, x: Array) -> Array:
        return np.array(x.size, INT64)

    def track(self, x: TensorType) -> Array:
        return np.array(x.size, object)


@operator
class ConstantOfShape(Operator):
    value: Array = np.zeros(1, FLOAT32)

    def infer(self, shape: TensorType) -> TensorType:
        require_integer(shape, "the shape")
        require_single(TensorType.of(self.value), "value")
        if shape.entries is None and shape.value is None:
            return TensorType(self.value.dtype, None)
        return TensorType(self.value.dtype, shape.as_shape())

    def expand(self, shape: Tensor) -> Tensor:
        return Expand()(as_tensor(self.value.reshape(())), shape)


@operator
class Range(Operator):
    """`start + i * step` up to `stop`. Narrow floats are computed in `stash_type`."""

    stash_type: DType = FLOAT32

    def infer(self, start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
        require_real(start)
        for name, x in (("start", start), ("limit", stop), ("delta", step)):
            require_single(x, name)
        return TensorType(same_dtype(start, stop, step), [self._count(start, stop, step)])

    def _count(self, start: TensorType, stop: TensorType, step: TensorType) -> Dim:
        if step.value is None:
            return unknown_dim()
        if not step.value.any():
            raise ShapeError("delta must not be 0")
        if is_integer(start.dtype):
            (first,), (last,), stride = start.as_dims(), stop.as_dims(), int(step.value.item())
            if first is None or last is None:
                return unknown_dim()
            count = ceil_div(last - first if stride > 0 else first - last, abs(stride))
            return count if assume_at_least(count, 0) else maximum(count, 0)
        if start.value is None or stop.value is None:
            return unknown_dim()
        low, high, delta = map(self._widened, (start.value, stop.value, step.value))
        steps = float(high - low) / float(delta)
        if not math.isfinite(steps):
            raise ShapeError(f"the range from {low} to {high} by {delta} has no end")
        return max(math.ceil(steps), 0)

    def _widened(self, x: Array) -> Array:
        return x.reshape(()).astype(self.stash_type if is_narrow_float(x.dtype) else x.dtype)

    def eval(self, start: Array, stop: Array, step: Array) -> Array:
        count = self._count(*map(TensorType.of, (start, stop, step)))
        first, delta = self._widened(start), self._widened(step)
        steps: Array = array_module(start).arange(count).astype(first.dtype)
        return (first + steps * delta).astype(start.dtype)

    def grad(self, out: Outputs, *scalars: Tensor) -> tuple[Tensor, None, Tensor]:
        dy = out.grad.widened()
        return dy, None, dy * arange(dy.shape[0]).astype(dy.dtype)

    def track(self, start: TensorType, stop: TensorType, step: TensorType) -> Array:
        (first,), (stride,) = all_known(start.as_dims()), all_known(step.as_dims())
        count = self._count(start, stop, step)
        assert isinstance(count, int)  # Only results of a fixed size are tracked.
        return np.array([first + i * stride for i in range(count)], object)


def arange(count: Operand) -> Tensor:
    return Range()(0, count, 1)
