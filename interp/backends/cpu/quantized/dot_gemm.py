"""MatMul and Conv of 8-bit and 16-bit numbers, on the float32 GEMM kernel.

The operands are put in the VNNI layout: neighbours along K share a 32-bit lane. The lanes are then
packed and tiled as if they were float32, and only the microkernel knows what they hold.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.direct import conv_problem
from interp.backends.cpu.conv.windows import fits_kernel
from interp.backends.cpu.gemm.rules import matmul_problem
from interp.backends.cpu.gemm.tiling import choose_mr, launch_gemm
from interp.backends.cpu.quantized.dot_products import DotMicrokernel, DotProduct
from interp.ir.dims import Dim, Shape, ceil_div
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType
from interp.ops.linalg.matmul import MatMul
from interp.ops.spatial.conv import Conv
from interp.program.calls import Call, named
from interp.program.copies import reshaped
from interp.program.expressions import Epilogue, Expression
from interp.program.view import View

Convert = Callable[[View], Expression]
"""A function from an operand to the numbers that are multiplied."""


def fits_dot_gemm(op: MatMul | Conv, x: TensorType, w: TensorType) -> bool:
    if isinstance(op, MatMul):
        return min(x.rank, w.rank) >= 2
    floats = [Value(type=TensorType(FLOAT32, each.shape)) for each in (x, w)]
    # A depthwise convolution has no neighbours along K.
    return fits_kernel(Node(op, floats, [])) and (op.group == 1 or w.shape[1] != 1)


class DotGemm:
    """A node's first operand in the VNNI layout, to multiply by one B or several."""

    def __init__(
        self,
        build: Builder,
        node: Node,
        op: MatMul | Conv,
        dot: DotProduct,
        convert: Convert,
        padding: Expression | None = None,
    ) -> None:
        """`padding` is the number around an image, unless that is 0."""
        self._build, self._op, self._dot = build, op, dot
        x, w = build.view(node.operands[0]), node.operands[1].tensor
        self.k_axis = 1 if isinstance(op, Conv) else w.rank - 2
        """The axis of B along which neighbours share a lane."""
        if isinstance(op, Conv):
            margins = []
            if padding:  # The kernel's own padding is 0.
                margins = [(a.before, a.after) for a in op.window(node.operands[0].tensor, w)]
                self._op = op.replace(auto_pad="NOTSET", pads=None)
            # Each group's channels start a new lane.
            x = reshaped(build, x, (x.shape[0], op.group, w.shape[1], *x.shape[2:]))
            x = to_vnni(build, x, 2, convert, [0, *range(3, x.rank), 1, 2], margins, padding)
            x = reshaped(build, x, (x.shape[0], op.group * x.shape[2], *x.shape[3:]))
        else:
            x = to_vnni(build, replace(x, shape=(*x.shape[:-1], w.shape[-2])), x.rank - 1, convert)
        self._a = build.value_of(x)

    def constant(self, weights: Array | Call, shape: Shape) -> View:
        """Have linking put weights in the VNNI layout."""
        size = list(shape)
        size[self.k_axis] = ceil_div(size[self.k_axis], 4 // self._dot.b.itemsize)
        return self._build.packed(FLOAT32, size, _vnni_weights, weights, self.k_axis)

    def launch(self, b: View, shape: Shape, epilogue: Epilogue) -> View:
        """Multiply by `b`, in the VNNI layout. The epilogue gets the accumulator as float32."""
        build, op, dot = self._build, self._op, self._dot
        node = Node(op, [self._a, build.value_of(b)], [Value(type=TensorType(FLOAT32, shape))])
        p = conv_problem(build, node) if isinstance(op, Conv) else matmul_problem(build, node)
        microkernel = DotMicrokernel(p.b.nr // build.lanes, mr=choose_mr(build, p.b.nr), dot=dot)
        p = replace(p, microkernel=microkernel, is_float=dot.acc == FLOAT32)
        return launch_gemm(build, p, epilogue, f"{op.name.lower()} of {dot.name}")


def to_vnni(
    build: Builder,
    x: View,
    axis: int,
    convert: Convert,
    order: list[int] | None = None,
    margins: Sequence[tuple[Dim, Dim]] = (),
    fill: Expression | None = None,
) -> View:
    """Return `convert(x)` with `axis` in lanes. `fill` pads those, and the last axes' `margins`."""
    numbers = convert(x)
    per_lane = 4 // numbers.dtype.itemsize
    lanes = ceil_div(x.shape[axis], per_lane)
    widths = [*[(0, 0)] * (x.rank - len(margins)), *margins]
    widths[axis] = 0, lanes * per_lane - x.shape[axis]
    if numbers is not x or not x.is_adjacent(axis) or any(width != (0, 0) for width in widths):
        order = order or [*range(axis), *range(axis + 1, x.rank), axis]
        x = padded(build, numbers, x.shape, widths, order, fill)
    shape, strides = list(x.shape), list(x.strides)
    shape[axis], strides[axis] = lanes, 4
    return replace(x.restrided(shape, strides), dtype=FLOAT32)


def padded(
    build: Builder,
    numbers: Expression,
    shape: Shape,
    widths: list[tuple[Dim, Dim]],
    order: list[int] | None = None,
    fill: Expression | None = None,
) -> View:
    """Return a copy with margins. Filling all of it first is quicker than filling thin strips."""
    sizes = [before + size + after for size, (before, after) in zip(shape, widths, strict=True)]
    inside = result = build.empty(numbers.dtype, sizes, order)
    if result.shape != shape:
        build.compute(result, fill or build.constant(np.zeros((), numbers.dtype)))
    for axis, (before, _) in enumerate(widths):
        inside = inside.narrowed(axis, before, shape[axis])
    build.compute(inside, numbers)
    return result


@named
def _vnni_weights(weights: Array, axis: int) -> Array:
    rows = np.moveaxis(weights, axis, -1)
    *outer, k = rows.shape
    whole = np.zeros((*outer, k + -k % (4 // rows.itemsize)), rows.dtype)
    whole[..., :k] = rows
    return np.moveaxis(whole.view(FLOAT32), -1, axis)
