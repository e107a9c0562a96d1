"""Conv, ConvTranspose and ConvWeightGradient. The gradients of each are the other two."""

import math
from collections.abc import Iterator
from typing import Any

from interp.ir.dims import Dim, Shape, product
from interp.ir.dtypes import FLOAT64, INT64, Array
from interp.ir.guards import require_at_least, require_divisible, require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.blas import matmul
from interp.ops.control.tracing import Numbers
from interp.ops.gradients import Outputs
from interp.ops.registry import operator
from interp.ops.rules import (
    require_dtype,
    require_float,
    require_rank,
    require_shape,
    same_dtype,
    types_of,
)
from interp.ops.spatial.window import (
    Axis,
    Window,
    Windowed,
    fold,
    output_shape,
    padded_for,
    per_axis,
    static_part,
    unfold,
    window_attributes,
)
from interp.ops.tensor import Tensor, full

_MAX_UNFOLDED = 1 << 22
"""About how many elements are unfolded at once: a whole image's may not fit."""


class Convolution(Windowed):
    """A convolution. Channels are split into `group` groups, which do not mix."""

    group: int = 1

    def window(self, x: TensorType, w: TensorType) -> Window:
        return self.slide(x.shape[2:], self.kernel(x, w))

    def kernel(self, x: TensorType, w: TensorType) -> Shape:
        require_rank(x, 3, "X", or_more=True)
        require_rank(w, x.rank, "W")
        if not self.kernel_shape:
            return w.shape[2:]
        return require_shape(w.with_shape(w.shape[2:]), self.kernel_shape, "the kernel in W")

    def filters(self, x: TensorType, w: TensorType) -> Dim:
        """Return the number of output channels. W is [filters, channels / group, *kernel]."""
        require_equal(x.shape[1], w.shape[1] * self.group, "the channels of X and those W takes")
        require_divisible(w.shape[0], self.group, "the number of filters")
        return w.shape[0]

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        require_float(x)
        require_at_least(self.group, 1, "group")
        window, filters = self.window(x, w), self.filters(x, w)
        if bias is not None:
            require_shape(bias, [filters], "the bias")
        return TensorType(same_dtype(x, w, bias), (x.shape[0], filters, *output_shape(window)))

    def apply_filters(self, w: Numbers, columns: Numbers) -> Numbers:
        """Multiply what `unfold` gives by the weights, for [batch, filters, *counts]."""
        batch, positions = columns.shape[0], columns.shape[len(w.shape) :]
        filters, k = w.shape[0], math.prod(w.shape[1:])
        matrices = w.reshape(self.group, filters // self.group, k)
        y = matmul(matrices, columns.reshape(batch, self.group, k, math.prod(positions)))
        return y.reshape(batch, filters, *positions)


def add_bias(y: Numbers, bias: Numbers | None) -> Numbers:
    return y if bias is None else y + bias.reshape(*bias.shape, *(1,) * (len(y.shape) - 2))


def _bands(x: Array, window: Any) -> Iterator[tuple[slice, Array]]:
    """Yield bands of the result's rows, each with what `unfold` gives for it."""
    rows, others = window[0], window[1:]
    per_row = math.prod((*x.shape[:2], rows.kernel, *(a.kernel * a.count for a in others)))
    step = 1 + _MAX_UNFOLDED // max(per_row, 1)
    for top in range(0, rows.count, step):
        before, count = rows.before - top * rows.stride, min(step, rows.count - top)
        band = (rows._replace(before=before, count=count), *others)
        yield slice(top, top + step), unfold(x, band)


def sum_by_channel(y: Tensor) -> Tensor:
    return y.sum([0, *range(2, y.rank)])


@operator
class Conv(Convolution):
    @in_float32
    def eval(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        window = self.window(*types_of(x, w))
        y = array_module(x).empty((len(x), len(w), *output_shape(window)), x.dtype)
        for rows, columns in _bands(x, window):
            y[:, :, rows] = self.apply_filters(w, columns)
        return add_bias(y, bias)

    def grad(
        self, out: Outputs, x: Tensor, w: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        dx = input_gradient(out.grad, w, self.window(x.type, w.type), self.group)
        dw = ConvWeightGradient(**self.set_attributes())(x, out.grad, w.shape)
        return dx, dw, sum_by_channel(out.grad)


@operator
class ConvTranspose(Convolution):
    """The gradient of Conv with respect to its input. W is [channels, filters / group, *kernel]."""

    output_padding: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None

    def window(self, x: TensorType, w: TensorType) -> Window:
        """Return the window: tap `t` of input `i` adds to `i * stride + t * dilation - before`.

        So `before` and `after` are cropped from the full result, which grows if they are negative.
        """
        axes = self.declared(x.shape[2:], self.kernel(x, w))
        rank = len(axes)
        extra = per_axis(self.output_padding, rank, "output_padding", least=0)
        shape = self.output_shape or ()
        # Some exporters write the batch and the channels too.
        shape = shape[2:] if len(shape) == x.rank else shape
        wanted = per_axis(shape, rank, "output_shape", least=0)
        return tuple(map(self._cropped, axes, extra, wanted))

    def _cropped(self, axis: Axis, extra: int, wanted: int) -> Axis:
        full = (axis.size - 1) * axis.stride + axis.span + extra
        if self.output_shape or self.auto_pad.startswith("SAME"):
            count = wanted if self.output_shape else axis.size * axis.stride
            axis = self.share_padding(axis, full - count, count)
        return axis._replace(after=axis.after - extra, count=full - axis.before - axis.after)

    def filters(self, x: TensorType, w: TensorType) -> Dim:
        require_equal(x.shape[1], w.shape[0], "the channels of X and those W takes")
        require_divisible(w.shape[0], self.group, "the number of channels")
        return w.shape[1] * self.group

    @in_float32
    def eval(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        window = self.window(*types_of(x, w))
        k = len(w) // self.group
        matrices = w.reshape(self.group, k, math.prod(w.shape[1:])).swapaxes(1, 2)
        columns = matmul(matrices, x.reshape(len(x), self.group, k, math.prod(x.shape[2:])))
        columns = columns.reshape(len(x), w.shape[1] * self.group, *w.shape[2:], *x.shape[2:])
        return add_bias(fold(columns, tuple(axis.transposed() for axis in window)), bias)

    def grad(
        self, out: Outputs, x: Tensor, w: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        if 0 in x.shape:
            return None, None, sum_by_channel(out.grad)
        window = tuple(axis.transposed() for axis in self.window(x.type, w.type))
        dy, attributes = padded_for(out.grad, window)
        dx = Conv(group=self.group, **attributes)(dy, w)
        dw = ConvWeightGradient(group=self.group, **attributes)(dy, x, w.shape)
        return dx, dw, sum_by_channel(out.grad)


@operator
class ConvWeightGradient(Convolution):
    """The gradient of W, for the Conv with these attributes whose result has the gradient `dy`."""

    domain = "interp"

    def window(self, x: TensorType, w_shape: TensorType) -> Window:
        return super().window(x, x.with_shape(w_shape.as_shape()))

    def infer(self, x: TensorType, dy: TensorType, w_shape: TensorType) -> TensorType:
        require_dtype(w_shape, INT64, "the shape of W")
        w = TensorType(same_dtype(x, dy), w_shape.as_shape())
        require_shape(dy, Conv(**self.set_attributes()).infer(x, w).shape, "dy")
        return w

    @in_float32
    def eval(self, x: Array, dy: Array, w_shape: Array) -> Array:
        filters, *rest = shape = w_shape.tolist()
        each, k = filters // self.group, math.prod(rest)
        dw: Array = array_module(x).zeros((self.group, each, k), FLOAT64)
        for rows, columns in _bands(x, self.window(*types_of(x, w_shape))):
            positions = math.prod(columns.shape[x.ndim :])
            band = dy[:, :, rows].reshape(len(x), self.group, each, positions)
            patches = columns.reshape(len(x), self.group, k, positions)
            for image in range(len(x)):  # One GEMM for the batch would hold a dw per image.
                dw += matmul(band[image], patches[image].swapaxes(1, 2))
        return dw.reshape(shape).astype(x.dtype)

    def expand(self, x: Tensor, dy: Tensor, w_shape: Tensor) -> Tensor:
        """Convolve by `dy`. Images and channels trade places, as do strides and dilations."""
        window, shape = self.window(x.type, w_shape.type), w_shape.type.as_shape()
        if 0 in (*x.shape, *dy.shape):
            return full(shape, 0, x.dtype)
        traded = tuple(
            a._replace(kernel=a.count, count=a.kernel, stride=a.dilation, dilation=a.stride)
            for a in window
        )
        batch, channels, sizes = x.shape[0], shape[1], x.shape[2:]
        images = x.reshape(batch, self.group, channels, *sizes).swapaxes(0, 2)
        images = images.reshape(channels, self.group * batch, *sizes)
        images, attributes = padded_for(images, traded)
        return Conv(group=self.group, **attributes)(images, dy.swapaxes(0, 1)).swapaxes(0, 1)

    def grad(self, out: Outputs, x: Tensor, dy: Tensor, w_shape: Tensor) -> tuple[Tensor, Tensor]:
        dx = input_gradient(dy, out.grad, self.window(x.type, w_shape.type), self.group)
        return dx, Conv(**self.set_attributes())(x, out.grad)


def input_gradient(dy: Tensor, w: Tensor, window: Window, group: int) -> Tensor:
    shape = (dy.shape[0], w.shape[1] * group, *(axis.size for axis in window))
    if 0 in (*dy.shape, *shape):
        return full(shape, 0, dy.dtype)
    padding = [(a.span - 1 - a.before, a.span - 1 - a.overhang) for a in window]
    is_static = all(static_part(width) == width for pair in padding for width in pair)
    if is_static and all(axis.stride == 1 for axis in window):
        return Conv(group=group, **window_attributes(window, padding))(dy, _flipped(w, group))
    crops = [(axis.before, axis.overhang) for axis in window]
    # Where sizes decide how much input the windows leave over, make room for the most.
    extra = tuple(max(-e, 0) if isinstance(e := a.overhang, int) else a.stride - 1 for a in window)
    dx = ConvTranspose(group=group, output_padding=extra, **window_attributes(window, crops))(dy, w)
    for index, axis in enumerate(window, start=2):
        if (start := axis.before - static_part(axis.before)) != 0 or dx.shape[index] != axis.size:
            dx = dx.narrow(index, start, start + axis.size)
    return dx if dx.shape == shape else dx.reshape(*shape)


def _flipped(w: Tensor, group: int) -> Tensor:
    """Swap the weights' filters and channels within each group, and flip their taps."""
    filters, channels, *kernel = w.shape
    taps = product(kernel)
    grouped = w.reshape(group, filters // group, channels, taps)
    if taps != 1:
        grouped = grouped.narrow(3, -1, -taps - 1, -1)
    return grouped.swapaxes(1, 2).reshape(group * channels, filters // group, *kernel)
