"""Operators that put the contents of windows back into an image."""

import math
from collections.abc import Sequence

from interp.ir.dims import Dim, product, unknown_dim
from interp.ir.dtypes import INT64, Array
from interp.ir.guards import require_divisible, require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import checked_indices, in_float32, put_rows, zeros_like
from interp.ops.gradients import Outputs
from interp.ops.layout.base import all_known
from interp.ops.layout.scatter import ScatterElements
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_number, require_rank, require_shape, types_of
from interp.ops.spatial.window import (
    Window,
    Windowed,
    fold,
    output_shape,
    pad_spatial,
    tap_positions,
)
from interp.ops.tensor import Tensor, full, where


@operator
class MaxUnpool(Operator):
    """Zeros, but for the values of `x` at their `indices` into the flattened output."""

    kernel_shape: tuple[int, ...]
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def infer(
        self, x: TensorType, indices: TensorType, shape: TensorType | None = None
    ) -> TensorType:
        require_number(x)
        require_rank(x, 3, "X", or_more=True)
        require_dtype(indices, INT64, "the indices")
        require_shape(indices, x.shape, "the indices")
        axes = Windowed(**self.set_attributes()).declared(x.shape[2:], self.kernel_shape)
        if shape is None:
            sizes = ((a.size - 1) * a.stride + a.span - a.before - a.after for a in axes)
            return x.with_shape((*x.shape[:2], *sizes))
        require_dtype(shape, INT64, "output_shape")
        require_shape(shape, [x.rank], "output_shape")
        return x.with_shape(shape.as_shape())

    def eval(self, x: Array, indices: Array, shape: Array | None = None) -> Array:
        y = zeros_like(x, self.infer(*types_of(x, indices, shape)).shape)
        put_rows(y.reshape(-1), checked_indices(indices, y.size).ravel(), x.ravel())
        return y

    def grad(self, out: Outputs, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
        # Of the elements that share an index, only the last is kept.
        size, count = out.grad.type.size, x.type.size
        places, numbers = indices.reshape(count), arange(count)
        kept = ScatterElements()(full([size], 0, INT64), places, numbers).take(places, 0)
        dx = where(kept.equals(numbers), out.grad.reshape(size).take(places, 0), 0)
        return dx.reshape(*x.shape)


@operator
class Col2Im(Operator):
    """An image made of the blocks in [batch, channels * block size, blocks]. Overlaps add up."""

    dilations: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def infer(self, x: TensorType, image: TensorType, block: TensorType) -> TensorType:
        require_rank(x, 3, "the input")
        for sizes, name in (image, "image_shape"), (block, "block_shape"):
            require_dtype(sizes, INT64, name)
            require_rank(sizes, 1, name)
        if None in block.as_dims():
            return x.with_shape((x.shape[0], unknown_dim(), *image.as_shape()))
        if None not in image.as_dims():
            blocks = product(output_shape(self._window(image.as_shape(), block.as_shape())))
            require_equal(x.shape[2], blocks, "the numbers of blocks in the input and in the image")
        channels = require_divisible(x.shape[1], product(block.as_shape()), "the size of axis 1")
        return x.with_shape((x.shape[0], channels, *image.as_shape()))

    @in_float32
    def eval(self, x: Array, image: Array, block: Array) -> Array:
        kernel = block.tolist()
        window = self._window(image.tolist(), kernel)
        channels = x.shape[1] // math.prod(kernel)
        return fold(x.reshape(len(x), channels, *kernel, *output_shape(window)), window)

    def grad(self, out: Outputs, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
        window = self._window(out.grad.shape[2:], all_known(block.type.as_dims()))
        blocks = pad_spatial(out.grad, [(axis.before, axis.after) for axis in window])
        for index, axis in enumerate(window):
            blocks = blocks.take(tap_positions(axis), 2 + 2 * index)
        spatial = range(2, blocks.rank)
        return blocks.transpose(0, 1, *spatial[::2], *spatial[1::2]).reshape(*x.shape)

    def _window(self, image: Sequence[Dim], block: Sequence[Dim]) -> Window:
        return Windowed(**self.set_attributes()).slide(tuple(image), block)
