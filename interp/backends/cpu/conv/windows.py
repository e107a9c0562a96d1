"""What all convolutions and pools share: a node's window, and its input as an NHWC image."""

from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Microkernel, Span
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.tiling import as_matrices, launch_blockwise
from interp.backends.cpu.gemm.kernel import WindowAxis
from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node, Value
from interp.ops.spatial.conv import Convolution
from interp.ops.spatial.window import Axis, Window
from interp.program.rules import is_float32
from interp.program.view import View, channels_last

_MAX_TAPS = 1 << 12
MAX_PLANES = 4


def _weights(node: Node) -> list[Value]:
    return node.operands[1:2] if isinstance(node.op, Convolution) else []


def window_of(node: Node) -> Window:
    op: Any = node.op
    return op.window(*(value.tensor for value in (node.operands[0], *_weights(node))))


def fits_kernel(node: Node) -> bool:
    """Return whether the kernels take a Conv, a pool, or a node with a window like theirs."""
    kernel = [axis.kernel for axis in window_of(node)]
    taps = product(kernel)
    has_fixed_weights = all(value.tensor.static_shape for value in _weights(node))
    is_small = len(kernel) <= 3 and isinstance(taps, int) and taps <= _MAX_TAPS
    return is_float32(node) and has_fixed_weights and is_small


def has_non_finite_weights(node: Node) -> bool:
    """Return whether a weight is known to be NaN or infinite, so that a product with 0 shows."""
    weights = node.operands[1].constant
    return weights is not None and not np.isfinite(weights).all()


def as_image(build: Builder, x: View) -> View:
    """Return `x` with its channels adjacent, which may take a copy."""
    if x.is_adjacent(1):
        return x
    return copy_image(build, build.empty(x.dtype, x.shape, channels_last(x.rank)), x)


def copy_image(build: Builder, result: View, x: View) -> View:
    """Copy `x` into a result whose channels are last."""
    channels = x.shape[1]
    if channels not in range(2, MAX_PLANES + 1) or x.strides[-1] != 4 or x.dtype != FLOAT32:
        return build.compute(result, x)
    planes = [x.narrowed(1, channel, 1) for channel in range(build.estimate(channels))]
    views = as_matrices([result.narrowed(1, 0, 1), *planes], keep=1)
    launch_blockwise(
        build, Interleave(len(planes)), views, cost=len(planes), whole_rows=True, writes=[result]
    )
    return result


def in_3d(window: Window) -> Window:
    """Pad the window to z, y and x with leading axes of size 1."""
    return (Axis(1, 1, 1, 1, 0, 0, 1),) * (3 - len(window)) + window


def window_axes(x: View, window: Window) -> list[WindowAxis]:
    """Return how the window moves over `x` along z, y and x."""
    strides = (0, 0, *x.strides[2:])[-3:]
    return [
        WindowAxis(a.count, a.stride, -a.before, a.size, a.span - 1, stride)
        for a, stride in zip(in_3d(window), strides, strict=True)
    ]


class Interleave(Microkernel):
    """NCHW to NHWC for a few channels. The operands are the result's channel 0 and each plane."""

    planes: int

    def emit(
        self,
        code: Code,
        origins: Num,
        row_strides: Num,
        column_strides: Num,
        rows: Num,
        columns: Num,
    ) -> None:
        lanes, operands = code.lanes, range(1 + self.planes)
        picks = [plane * lanes + lane for lane in range(lanes) for plane in range(self.planes)]
        for row in code.range(0, rows):
            result, *lines = (
                code.word(origins, i) + row * code.word(row_strides, i) for i in operands
            )
            for span in code.spans(columns):
                a, b, c, d = ([span.load(line, FLOAT32) for line in lines] * 2)[:MAX_PLANES]
                both = list(range(2 * lanes))
                pixels = a.shuffle(b, both).shuffle(c.shuffle(d, both), picks)
                count = span.count and span.count * self.planes
                Span(code, span.start * self.planes, len(picks), count).store(pixels, result)
