"""Convolutions."""

import math
from typing import Any

from interp.ir.conditions import require_at_least, require_divisible, require_equal
from interp.ir.dims import Dim, Shape
from interp.ir.dtypes import Array
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, in_float32
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank, require_shape, same_dtype
from interp.ops.spatial.window import Axis, Window, Windowed, counts, fold, per_axis, unfold

_MAX_UNFOLDED = 1 << 22
"""Conv unfolds about this many elements at a time, since a whole image's may not fit in memory."""


class Convolution(Windowed):
    """A window with weights. Channels are split into `group` groups, which do not mix."""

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
        """The number of output channels. W is [filters, channels / group, *kernel]."""
        require_equal(x.shape[1], w.shape[1] * self.group, "the channels of X and those W takes")
        require_divisible(w.shape[0], self.group, "the number of filters")
        return w.shape[0]

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        require_float(x)
        require_at_least(self.group, 1, "group")
        window, filters = self.window(x, w), self.filters(x, w)
        if bias is not None:
            require_shape(bias, [filters], "the bias")
        return TensorType(same_dtype(x, w, bias), (x.shape[0], filters, *counts(window)))

    def apply_filters(self, w: Array, columns: Array) -> Array:
        """Weigh what `unfold` gives, for a result of [batch, filters, *counts]."""
        batch, places = len(columns), columns.shape[w.ndim :]
        depth = math.prod(w.shape[1:])
        matrices = w.reshape(self.group, len(w) // self.group, depth)
        y = matrices @ columns.reshape(batch, self.group, depth, math.prod(places))
        return y.reshape(batch, len(w), *places)


def add_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(len(bias), *(1,) * (y.ndim - 2))


@operator
class Conv(Convolution):
    @in_float32
    def eval(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        window: Any = self.window(TensorType.of(x), TensorType.of(w))
        rows, others = window[0], window[1:]
        y = array_module(x).empty((len(x), len(w), *counts(window)), x.dtype)
        per_row = math.prod((*x.shape[:2], *w.shape[2:], *y.shape[3:]))
        step = 1 + _MAX_UNFOLDED // max(per_row, 1)
        for top in range(0, rows.count, step):
            before, count = rows.before - top * rows.stride, min(step, rows.count - top)
            band = (rows._replace(before=before, count=count), *others)
            y[:, :, top : top + step] = self.apply_filters(w, unfold(x, band))
        return add_bias(y, bias)


@operator
class ConvTranspose(Convolution):
    """The gradient of Conv with respect to its input. W is [channels, filters / group, *kernel]."""

    output_padding: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None

    def window(self, x: TensorType, w: TensorType) -> Window:
        """Tap `t` of input `i` adds to output `i * stride + t * dilation - before`.

        So `before` and `after` are cropped from the full result, which grows if they are negative.
        """
        axes = self.declared(x.shape[2:], self.kernel(x, w))
        rank = len(axes)
        extra = per_axis(self.output_padding, rank, "output_padding", least=0)
        shape = self.output_shape or ()
        # Some exporters write the batch and the channels too.
        wanted = per_axis(
            shape[2:] if len(shape) == x.rank else shape, rank, "output_shape", least=0
        )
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
        window = self.window(TensorType.of(x), TensorType.of(w))
        depth = len(w) // self.group
        matrices = w.reshape(self.group, depth, math.prod(w.shape[1:])).swapaxes(1, 2)
        columns = matrices @ x.reshape(len(x), self.group, depth, math.prod(x.shape[2:]))
        columns = columns.reshape(len(x), w.shape[1] * self.group, *w.shape[2:], *x.shape[2:])
        return add_bias(fold(columns, tuple(axis.transposed() for axis in window)), bias)
