"""Paddle's pools, which count windows and padding in ways that ONNX's cannot always state."""

from typing import Literal

from interp.ir.dims import maximum
from interp.ir.dtypes import finite_range
from interp.ir.guards import assume_at_least, assume_equal, require_at_least
from interp.ir.types import TensorType
from interp.ops.elementwise.arithmetic import Clip
from interp.ops.layout.pad import Pad
from interp.ops.layout.sizes import arange
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank
from interp.ops.spatial.pool import AveragePool, MaxPool
from interp.ops.spatial.window import Axis, Window, Windowed, output_shape
from interp.ops.tensor import Tensor, as_tensor


@operator
class Pool(Windowed):
    """MaxPool or AveragePool, but for three things.

    An input that falls short of the window by less than a stride still has one window. `ceil_mode`
    keeps windows that start past the end of the input. And a mean that is not `exclusive` counts
    as much padding after the input as there is before it.
    """

    domain = "paddle"

    kind: Literal["max", "avg"]
    ceil_mode: bool = False
    exclusive: bool = True

    def window(self, x: TensorType) -> Window:
        require_float(x)
        require_rank(x, 3, "the input", or_more=True)
        sizes, kernel = x.shape[2:], self.kernel_shape or ()
        padded = self.declared if self.auto_pad == "NOTSET" else self.slide
        return tuple(map(self._recounted, padded(sizes, kernel)))

    def _recounted(self, axis: Axis) -> Axis:
        if self.auto_pad == "SAME_UPPER" and not self.ceil_mode:
            return axis
        room = axis.before + axis.size + axis.after - axis.span
        require_at_least(room, 1 - axis.stride, "the padded size less the window's")
        if self.ceil_mode:
            room += axis.stride - 1
        elif not assume_at_least(room, 0):
            room = maximum(room, 0)
        return axis._replace(count=room // axis.stride + 1)

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape[:2] + output_shape(self.window(x)))

    def expand(self, x: Tensor) -> Tensor:
        window = self.window(x.type)
        if all(map(self._is_standard, window)):
            return self._standard(self.auto_pad, self.pads, self.ceil_mode)(x)
        before = [axis.before for axis in window]
        after = [maximum(axis.overhang, 0) for axis in window]
        fill = x.like(finite_range(x.dtype)[0] if self.kind == "max" else 0)
        y = self._standard("NOTSET", None, False)(Pad()(x, [0, 0, *before, 0, 0, *after], fill))
        if self.kind == "avg":
            for index, axis in enumerate(window, start=1):
                share = self._counted_taps(axis).astype(x.dtype) / axis.kernel
                y /= share.reshape(-1, *[1] * (len(window) - index))
        return y

    def _standard(self, auto_pad: str, pads: tuple[int, ...] | None, ceil_mode: bool) -> Windowed:
        average = AveragePool(count_include_pad=not self.exclusive)
        pool = MaxPool() if self.kind == "max" else average
        shape = {"kernel_shape": self.kernel_shape, "strides": self.strides}
        return pool.replace(auto_pad=auto_pad, pads=pads, ceil_mode=ceil_mode, **shape)

    def _is_standard(self, axis: Axis) -> bool:
        counts_padding = self.kind == "avg" and not self.exclusive
        if counts_padding and assume_equal(axis.before, axis.after) is None:
            return False
        if self.ceil_mode:
            last = (axis.count - 1) * axis.stride - axis.before
            return self.auto_pad == "NOTSET" and assume_at_least(axis.size - 1, last)
        if self.auto_pad != "NOTSET":  # ONNX Runtime fails on SAME with gaps between the windows.
            return assume_at_least(axis.span, axis.stride)
        return assume_at_least(axis.before + axis.size + axis.after, axis.span)

    def _counted_taps(self, axis: Axis) -> Tensor:
        starts = arange(axis.count) * axis.stride - axis.before
        margin = 0 if self.exclusive else axis.before
        ends = Clip()(starts + axis.kernel, None, axis.size + margin)
        return ends - Clip()(starts, as_tensor(-margin))
