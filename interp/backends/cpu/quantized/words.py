"""Products of narrow numbers, on the kernel that multiplies float32.

The numbers lie side by side along the depth, in words of four bytes. A MatMul or a Conv of those
words is laid out and split up like any other. Only its tile knows what they hold.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.conv.rules import direct_contraction
from interp.backends.cpu.conv.windows import fits_kernel
from interp.backends.cpu.gemm.rules import matmul_problem
from interp.backends.cpu.gemm.tiling import choose_mr, launch_gemm
from interp.backends.cpu.quantized.dots import Dot, DotTile
from interp.ir.dims import Dim, Shape, ceil_div
from interp.ir.dtypes import FLOAT32, Array, DType
from interp.ir.graph import Node, Value
from interp.ir.types import TensorType
from interp.ops.linalg.matmul import MatMul
from interp.ops.spatial.conv import Conv
from interp.program.calls import Call, named
from interp.program.copies import reshaped
from interp.program.expressions import Epilogue, Expression
from interp.program.view import View

Convert: TypeAlias = Callable[[View], Expression]
"""From an operand to the numbers that are multiplied."""


def fits_words(product: MatMul | Conv, x: TensorType, w: TensorType) -> bool:
    """A depthwise convolution has no depth to pack."""
    if isinstance(product, MatMul):
        return min(x.rank, w.rank) >= 2
    floats = [Value(type=TensorType(FLOAT32, each.shape)) for each in (x, w)]
    return fits_kernel(Node(product, floats, [])) and (product.group == 1 or w.shape[1] != 1)


class WordProduct:
    """The left factor of `node` in words, ready to meet weights as deep as the right one."""

    def __init__(
        self,
        build: Builder,
        node: Node,
        product: MatMul | Conv,
        dot: Dot,
        convert: Convert,
        padding: Expression | None = None,
    ) -> None:
        """`padding` is the number around an image, unless that is 0."""
        self._build, self._product, self._dot = build, product, dot
        x, w = node.operands[:2]
        if isinstance(product, Conv):
            self._axis, left = 1, self._image(product, x, w.tensor, convert, padding)
        else:
            view, self._axis = build.view(x), w.tensor.rank - 2
            view = replace(view, shape=(*view.shape[:-1], w.tensor.shape[-2]))
            left = in_words(build, view, view.rank - 1, convert)
        self._left = self._build.value_of(left)

    def times(
        self, weights: Array | Call, type_: TensorType, shape: Shape, epilogue: Epilogue
    ) -> View:
        """Multiply by constant weights of `type_`. The epilogue's accumulator is float32 bits."""
        size = list(type_.shape)
        size[self._axis] = ceil_div(size[self._axis], _per_word(type_.dtype))
        words = self._build.packed(FLOAT32, size, _words, weights, self._axis)
        return self._launch(self._build.value_of(words), shape, epilogue)

    def times_view(self, weights: View, convert: Convert, shape: Shape, epilogue: Epilogue) -> View:
        words = in_words(self._build, weights, self._axis, convert)
        return self._launch(self._build.value_of(words), shape, epilogue)

    def _image(
        self, conv: Conv, x: Value, w: TensorType, convert: Convert, padding: Expression | None
    ) -> View:
        """Each group's channels start a new word."""
        margins: list[tuple[Dim, Dim]] = []
        if padding:  # The kernel's own padding is 0.
            margins = [(axis.before, axis.after) for axis in conv.window(x.tensor, w)]
            self._product = conv.replace(auto_pad="NOTSET", pads=None)
        batch, _, *sizes = x.tensor.shape
        view = reshaped(self._build, self._build.view(x), (batch, conv.group, w.shape[1], *sizes))
        order = [0, *range(3, view.rank), 1, 2]
        words = in_words(self._build, view, 2, convert, order, margins, padding)
        return reshaped(self._build, words, (batch, conv.group * words.shape[2], *words.shape[3:]))

    def _launch(self, right: Value, shape: Shape, epilogue: Epilogue) -> View:
        build, product = self._build, self._product
        node = Node(product, [self._left, right], [Value(type=TensorType(FLOAT32, shape))])
        if isinstance(product, Conv):
            plain = direct_contraction(build, node, product.group)
        else:
            plain = matmul_problem(build, node)
        width, lanes = plain.b.nr, build.lanes
        tile = DotTile(width // lanes, mr=choose_mr(build, width), dot=self._dot)
        name = f"{product.name.lower()} of {self._dot.name}"
        contraction = replace(plain, microkernel=tile, is_float=self._dot.total == FLOAT32)
        return launch_gemm(build, contraction, epilogue, name)


def in_words(
    build: Builder,
    x: View,
    axis: int,
    convert: Convert,
    order: list[int] | None = None,
    margins: list[tuple[Dim, Dim]] | None = None,
    fill: Expression | None = None,
) -> View:
    """`convert(x)` with `axis` in words. `fill` completes those, and the last axes' `margins`."""
    numbers = convert(x)
    per_word = _per_word(numbers.dtype)
    words = ceil_div(x.shape[axis], per_word)
    widths = [(0, 0)] * (x.rank - len(margins or ())) + (margins or [])
    widths[axis] = 0, words * per_word - x.shape[axis]
    if numbers is not x or not x.is_adjacent(axis) or any(width != (0, 0) for width in widths):
        order = order or [*range(axis), *range(axis + 1, x.rank), axis]
        x = padded(build, numbers, x.shape, widths, order, fill)
    shape, strides = list(x.shape), list(x.strides)
    shape[axis], strides[axis] = words, 4
    return View(x.buffer, FLOAT32, tuple(shape), tuple(strides), x.offset)


def padded(
    build: Builder,
    numbers: Expression,
    shape: Shape,
    widths: list[tuple[Dim, Dim]],
    order: list[int] | None = None,
    fill: Expression | None = None,
) -> View:
    """A copy with margins. It is filled as a whole first, which is quicker than thin strips."""
    sizes = [before + size + after for size, (before, after) in zip(shape, widths, strict=True)]
    inside = result = build.empty(numbers.dtype, sizes, order)
    if result.shape != shape:
        build.compute(result, fill or build.constant(np.zeros((), numbers.dtype)))
    for axis, (before, _) in enumerate(widths):
        inside = inside.narrowed(axis, before, shape[axis])
    build.compute(inside, numbers)
    return result


@named
def _words(numbers: Array, axis: int) -> Array:
    rows, per_word = np.moveaxis(numbers, axis, -1), _per_word(numbers.dtype)
    *outer, depth = rows.shape
    whole = np.zeros((*outer, -(-depth // per_word) * per_word), numbers.dtype)
    whole[..., :depth] = rows
    return np.moveaxis(whole.view(FLOAT32), -1, axis)


def _per_word(dtype: DType) -> int:
    return 4 // dtype.itemsize
