"""Pooling. A window is a box, so each pool works through the spatial axes one at a time."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

from interp.ir.dims import at_least, product
from interp.ir.dtypes import FLOAT64, INT64, Array, finite_range, is_float
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.elementwise.functions import Sign
from interp.ops.gradients import Outputs
from interp.ops.layout.scatter import ScatterElements
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_number, require_rank, require_shape, same_dtype
from interp.ops.spatial.conv import Conv, input_gradient
from interp.ops.spatial.window import Axis, Window, Windowed, output_shape, padded_for, static_part
from interp.ops.tensor import Tensor, apply, full, where
from interp.support.errors import ShapeError


class Pool(Windowed):
    ceil_mode: bool = False

    def window(self, x: TensorType) -> Window:
        require_rank(x, 3, "the input", or_more=True)
        if not self.kernel_shape:
            raise ShapeError("the attribute kernel_shape is missing")
        return self.slide(x.shape[2:], self.kernel_shape, ceil_mode=self.ceil_mode)

    def pooled(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape[:2] + output_shape(self.window(x)))

    def geometry(self) -> dict[str, Any]:
        return {k: v for k, v in self.set_attributes().items() if k in Pool.attribute_names}


def _sum_pool_gradient(dy: Tensor, window: Window) -> Tensor:
    """Add each window's element of `dy` to all that the window covers."""
    batch, channels, *positions = dy.shape
    # `group` cannot be symbolic, so such channels count as images.
    group, images = (channels, batch) if static_part(channels) else (1, batch * channels)
    ones = full([group, 1, *(axis.kernel for axis in window)], 1, dy.dtype)
    dx = input_gradient(dy.reshape(images, group, *positions), ones, window, static_part(group))
    return dx.reshape(batch, channels, *dx.shape[2:])


def _reduce_windows(x: Array, window: Window, combine: Callable[..., Any], initial: float) -> Array:
    """Reduce each window over the last axes of `x` with a ufunc. Padding takes no part."""
    for index, axis in enumerate(window, start=x.ndim - len(window)):
        y = _filled(x, index, axis, initial)
        for _, windows, positions in axis.taps():
            part = y[_along(index, windows)]
            combine(part, x[_along(index, positions)], out=part)
        x = y
    return x


def _filled(x: Array, index: int, axis: Axis, fill: float) -> Array:
    shape = (*x.shape[:index], axis.count, *x.shape[index + 1 :])
    return array_module(x).full(shape, fill, x.dtype)


def _along(index: int, part: slice) -> tuple[slice, ...]:
    return (*(slice(None),) * index, part)


@operator
class MaxPool(Pool):
    """Max pooling, in which NaN is the greatest value, and the first of equal values is indexed.

    A window that holds only padding gives the least value of the dtype, and the index -1.
    """

    storage_order: Literal[0, 1] = 0
    outputs: int = 1

    def infer(self, x: TensorType) -> list[TensorType]:
        require_number(x)
        y = self.pooled(x)
        return [y, y.with_dtype(INT64)] if self.outputs > 1 else [y]

    @in_float32
    def eval(self, x: Array) -> Array | tuple[Array, Array]:
        window = self.window(TensorType.of(x))
        least = -np.inf if is_float(x.dtype) else finite_range(x.dtype)[0]
        if self.outputs < 2:
            return _reduce_windows(x, window, np.maximum, least)
        indices = self._flat_indices(x)
        for index in reversed(range(2, x.ndim)):  # This order breaks ties in reading order.
            x, indices = _argmax(x, indices, index, window[index - 2], least)
        return x, indices

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return MaxPoolGradient(**self.geometry())(x, out.grad)

    def _flat_indices(self, x: Array) -> Array:
        """Return the flat index of each element. `storage_order` reverses the spatial axes."""
        order = (0, 1, *range(2, x.ndim)[:: -1 if self.storage_order else 1])
        numbers = array_module(x).arange(x.size, dtype=INT64)
        return numbers.reshape([x.shape[i] for i in order]).transpose(order)


def _argmax(x: Array, labels: Array, index: int, axis: Axis, least: float) -> tuple[Array, Array]:
    """Return the maximum of each window along one axis, and its label."""
    y, chosen = _filled(x, index, axis, least), _filled(labels, index, axis, -1)
    for _, windows, positions in axis.taps():
        to, source = _along(index, windows), _along(index, positions)
        better = (chosen[to] < 0) | ~((x[source] <= y[to]) | np.isnan(y[to]))
        np.copyto(y[to], x[source], where=better)
        np.copyto(chosen[to], labels[source], where=better)
    return y, chosen


@operator
class MaxPoolGradient(Pool):
    """The gradient of MaxPool, which adds each element of `dy` at the index of its maximum."""

    domain = "interp"

    def infer(self, x: TensorType, dy: TensorType) -> TensorType:
        require_float(x)
        same_dtype(x, dy)
        require_shape(dy, self.pooled(x).shape, "dy")
        return x

    def expand(self, x: Tensor, dy: Tensor) -> Tensor:
        _, indices = apply(MaxPool(outputs=2, **self.geometry()), x)
        size, count = x.type.size, dy.type.size
        zeros = full([size + 1], 0, x.dtype)  # The extra one takes the index -1.
        dx = ScatterElements(reduction="add")(zeros, indices.reshape(count), dy.reshape(count))
        return dx.narrow(0, 0, size).reshape(*x.shape)


@operator
class AveragePool(Pool):
    """Average pooling, never counting `ceil_mode`'s overhang. A window of only padding gives 0."""

    count_include_pad: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return self.pooled(x)

    def eval(self, x: Array) -> Array:
        window = self.window(TensorType.of(x))
        total = _reduce_windows(x.astype(FLOAT64), window, np.add, 0)
        return (total / array_module(x).asarray(self.divisors(window))).astype(x.dtype)

    def divisors(self, window: Window) -> Array:
        """Return how many elements each window counts, for concrete sizes."""
        along_axes = (axis.taps_inside() for axis in self._counted_part(window))
        return np.maximum(reduce(np.multiply.outer, along_axes), 1)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        window, dy = self.window(x.type), out.grad.widened()
        counted, kernel = self._counted_part(window), [axis.kernel for axis in window]
        if all(axis.before == 0 and at_least(0, axis.overhang) for axis in counted):
            return _sum_pool_gradient(dy / product(kernel), window)
        ones, attributes = padded_for(full([1, 1, *(axis.size for axis in counted)], 1), counted)
        sizes = Conv(**attributes)(ones, full([1, 1, *kernel], 1))
        return _sum_pool_gradient(dy / where(sizes > 1, sizes, 1).astype(dy.dtype), window)

    def _counted_part(self, window: Window) -> Window:
        return tuple(map(_with_padding_inside, window)) if self.count_include_pad else window


def _with_padding_inside(axis: Axis) -> Axis:
    return axis._replace(size=axis.before + axis.size + axis.after, before=0, after=0)


@operator
class LpPool(Pool):
    p: float = 2.0

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        _require_norm(self.p)
        return self.pooled(x)

    def eval(self, x: Array) -> Array:
        powers = np.abs(x.astype(FLOAT64)) ** self.p
        total = _reduce_windows(powers, self.window(TensorType.of(x)), np.add, 0)
        return (total ** (1 / self.p)).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        shares = out.grad.widened() * _signed_power(out.value, 1 - self.p)
        return _sum_pool_gradient(shares, self.window(x.type)) * _signed_power(x, self.p - 1)


def _signed_power(x: Tensor, exponent: float) -> Tensor:
    """Return `sign(x) * abs(x) ** exponent`, which is 0 at 0 for every exponent."""
    x = x.widened()
    return x if exponent == 1 else Sign()(x) * where(x.equals(0), 1, abs(x)) ** exponent


def _require_norm(p: float) -> None:
    if not 0 < p < math.inf:
        raise ShapeError(f"p must be positive and finite, but is {p}")


def _spatial_axes(x: Tensor) -> range:
    require_float(x.type)
    require_rank(x.type, 2, "the input", or_more=True)
    return range(2, x.rank)


@operator
class GlobalAveragePool(Operator):
    def expand(self, x: Tensor) -> Tensor:
        return x.mean(_spatial_axes(x), keepdims=True)


@operator
class GlobalMaxPool(Operator):
    def expand(self, x: Tensor) -> Tensor:
        return x.max(_spatial_axes(x), keepdims=True)


@operator
class GlobalLpPool(Operator):
    p: float = 2.0

    def expand(self, x: Tensor) -> Tensor:
        _require_norm(self.p)
        axes = _spatial_axes(x)
        total = (abs(x.widened()) ** self.p).sum(axes, keepdims=True)
        return (total ** (1 / self.p)).astype(x.dtype)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        shares = out.grad.widened() * _signed_power(out.value, 1 - self.p)
        return shares * _signed_power(x, self.p - 1)
