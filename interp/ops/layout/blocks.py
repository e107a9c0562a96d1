"""Repeating blocks of elements, and moving them between axes."""

from typing import Literal

import numpy as np

from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import require_at_least, require_divisible, require_equal
from interp.ir.types import TensorType
from interp.ops.layout.base import Movement, all_known
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_integer, require_rank
from interp.ops.tensor import Tensor


@operator
class Tile(Movement):
    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        require_integer(repeats, "repeats")
        require_equal(repeats.size, x.rank, "the numbers of repeats and of axes")
        counts = [None] * x.rank if repeats.entries is None else repeats.as_dims()
        for count in filter(None, counts):
            require_at_least(count, 0, "each of the repeats")
        pairs = zip(x.shape, counts, strict=True)
        return x.with_shape(unknown_dim() if n is None else size * n for size, n in pairs)

    def eval(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.ravel().tolist())

    def expand(self, x: Tensor, repeats: Tensor) -> Tensor:
        """Each repeated axis gets a new one before it, along which it is broadcast."""
        spaced: list[Dim] = []
        copies: list[Dim] = []
        for size, count in zip(x.shape, all_known(repeats.type.as_dims()), strict=True):
            plain = count == 1 or size == 1
            spaced += [size] if plain else [1, size]
            copies += [count] if plain else [count, 1]
        shape = self.infer(x.type, repeats.type).shape
        return x.reshape(*spaced).broadcast_to(*copies).reshape(*shape)


class BlockShuffle(Operator):
    """A channel index is (block row, block column, depth), or in mode CRD has the depth first."""

    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

    def check(self, x: Tensor) -> None:
        require_rank(x.type, 4, "the input")
        require_at_least(self.blocksize, 1, "blocksize")


@operator
class DepthToSpace(BlockShuffle):
    def expand(self, x: Tensor) -> Tensor:
        self.check(x)
        (batch, channels, height, width), block = x.shape, self.blocksize
        depth = require_divisible(channels, block * block, "the number of channels")
        if self.mode == "DCR":
            x = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
        else:
            x = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
        return x.reshape(batch, depth, height * block, width * block)


@operator
class SpaceToDepth(BlockShuffle):
    def expand(self, x: Tensor) -> Tensor:
        self.check(x)
        (batch, depth, height, width), block = x.shape, self.blocksize
        rows = require_divisible(height, block, "the height")
        columns = require_divisible(width, block, "the width")
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        x = x.reshape(batch, depth, rows, block, columns, block).transpose(*order)
        return x.reshape(batch, depth * block * block, rows, columns)
