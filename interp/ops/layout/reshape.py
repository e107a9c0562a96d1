"""Reshaping, transposing and broadcasting."""

from typing import Literal

import numpy as np

from interp.ir.dims import Dim, Expr, at_least, differ, product, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import (
    assume_at_least,
    may_assume,
    require_at_least,
    require_divisible,
    require_equal,
)
from interp.ir.types import Data, TensorType, Type, Undetermined, show_shape
from interp.ops.gradients import Outputs
from interp.ops.layout.base import Movement, all_known, unknown_dims
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    broadcast_shapes,
    checked_axes,
    checked_axis,
    require_integer,
    require_rank,
    types_of,
)
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError


@operator
class Identity(Operator):
    def infer(self, x: Type) -> Type:
        return x

    def eval(self, x: Data) -> Data:
        return x

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad

    def simplify(self, x: Tensor) -> Tensor:
        return x

    def track(self, x: TensorType) -> Array | None:
        return x.entries


class ReshapeBase(Movement):
    """An operator that keeps the elements in order, so that its shape rule defines it."""

    def eval(self, x: Array, *args: Array | None) -> Array:
        return x.reshape(self.infer(TensorType(x.dtype, x.shape), *types_of(*args)).shape)

    def grad(self, out: Outputs, x: Tensor, *args: Tensor | None) -> Tensor:
        return out.grad.reshape(*x.shape)

    def simplify(self, x: Tensor, *args: Tensor | None) -> Tensor | None:
        return x if self.infer(*types_of(x, *args)) == x.type else None


@operator
class Reshape(ReshapeBase):
    """A reshape. A size of -1 takes up the rest; 0 copies the input's, unless `allowzero`."""

    allowzero: bool = False

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        require_integer(shape, "the shape")
        require_rank(shape, 1, "the shape")
        if shape.static_shape is None:
            return x.with_shape(None)
        wanted = shape.as_dims()
        sizes = [self._size(x, axis, dim) for axis, dim in enumerate(wanted)]
        if x.dims is None or None in sizes:
            return x.with_shape(unknown_dim() if d is None or d == -1 else d for d in sizes)
        dims = [dim for dim in sizes if dim is not None]
        what = f"to reshape {show_shape(x.shape)} to {show_shape(wanted)},"
        if dims.count(-1) > 1:
            raise ShapeError(f"{what} at most one size may be -1")
        known = product(dim for dim in dims if dim != -1)
        if -1 in dims:
            dims[dims.index(-1)] = require_divisible(x.size, known, f"{what} the element count")
        else:
            require_equal(x.size, known, f"{what} the element counts")
        return x.with_shape(dims)

    def _size(self, x: TensorType, axis: int, dim: Dim | None) -> Dim | None:
        if isinstance(dim, Expr):
            copied = x.dims is not None and x.dims[axis : axis + 1] == (dim,)
            return dim if copied or assume_at_least(dim, 0 if self.allowzero else 1) else None
        if dim is not None and dim < -1:
            raise ShapeError(f"a size must be -1 or more, but is {dim}")
        if dim != 0 or self.allowzero:
            return dim
        if axis >= x.rank:
            raise ShapeError(f"size {axis} is 0, which copies an axis that {x} lacks")
        return x.shape[axis]


@operator
class Flatten(ReshapeBase):
    axis: int = 1

    def infer(self, x: TensorType) -> TensorType:
        if not -x.rank <= self.axis <= x.rank:
            raise ShapeError(f"axis {self.axis} is outside [{-x.rank}, {x.rank}]")
        return x.with_shape([product(x.shape[: self.axis]), product(x.shape[self.axis :])])


@operator
class Squeeze(ReshapeBase):
    """Removal of the given axes of size 1, or of all such axes."""

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is None:
            if not all(d == 1 or differ(d, 1) or assume_at_least(d, 2) for d in x.shape):
                return x.with_shape(None)
            return x.with_shape(dim for dim in x.shape if dim != 1)
        require_integer(axes, "the axes")
        if (chosen := axes.as_ints()) is None:
            return x.with_shape(unknown_dims(x.rank - axes.size))
        dropped = checked_axes(set(chosen), x.rank)
        for axis in dropped:
            require_equal(x.shape[axis], 1, f"the size of axis {axis} and 1")
        return x.with_shape(dim for axis, dim in enumerate(x.shape) if axis not in dropped)


@operator
class Unsqueeze(ReshapeBase):
    def infer(self, x: TensorType, axes: TensorType) -> TensorType:
        require_integer(axes, "the axes")
        if (chosen := axes.as_ints()) is None:
            return x.with_shape(unknown_dims(x.rank + axes.size))
        rank = x.rank + len(chosen)
        added, dims = checked_axes(chosen, rank), iter(x.shape)
        return x.with_shape(1 if axis in added else next(dims) for axis in range(rank))


@operator
class Transpose(Movement):
    """A permutation: axis `i` of the result is the input's `perm[i]`. The default reverses them."""

    perm: tuple[int, ...] | None = None

    def order(self, rank: int) -> tuple[int, ...]:
        if self.perm is None:
            return tuple(reversed(range(rank)))
        if len(self.perm) != rank:
            raise ShapeError(f"perm {list(self.perm)} must name each of {rank} axes")
        return checked_axes(self.perm, rank)

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape[axis] for axis in self.order(x.rank))

    def eval(self, x: Array) -> Array:
        return x.transpose(self.order(x.ndim))

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad.transpose(*np.argsort(self.order(x.rank)).tolist())

    def simplify(self, x: Tensor) -> Tensor | None:
        order = self.order(x.rank)
        if (before := x.value.producer) and isinstance(before.op, Transpose):
            earlier = before.op.order(x.rank)
            x, order = Tensor(before.operands[0]), tuple(earlier[axis] for axis in order)
        elif order != tuple(range(x.rank)):
            return None
        return x if order == tuple(range(x.rank)) else x.transpose(*order)


@operator
class Expand(Movement):
    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        require_integer(shape, "the shape")
        if shape.static_shape is None:
            return x.with_shape(None)
        wanted = shape.as_dims()
        if any(dim is not None and at_least(-1, dim) for dim in wanted):
            raise ShapeError(f"the shape {show_shape(wanted)} has a negative size")
        dims = list(broadcast_shapes(x.shape, [1 if dim is None else dim for dim in wanted]))
        for axis, dim in enumerate(wanted, -len(wanted)):
            if dim is None:
                if may_assume():
                    raise Undetermined
                dims[axis] = dims[axis] if differ(dims[axis], 1) else unknown_dim()
        return x.with_shape(dims)

    def eval(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist())))

    def grad(self, out: Outputs, x: Tensor, shape: Tensor) -> Tensor:
        return out.grad

    def simplify(self, x: Tensor, shape: Tensor) -> Tensor | None:
        return x if self.infer(x.type, shape.type) == x.type else None


@operator
class AlignAt(Operator):
    """Broadcasting as before opset 7: `x` with trailing 1s, to match `target` from `axis` on.

    An `x` that has the rank of `target`, or a single element, is aligned already.
    """

    domain = "interp"
    axis: int

    def expand(self, x: Tensor, target: Tensor) -> Tensor:
        if x.rank == target.rank or x.type.size == 1:
            return x
        missing = target.rank - checked_axis(self.axis, target.rank) - x.rank
        if missing < 0:
            shapes = f"{show_shape(x.shape)} does not fit into {show_shape(target.shape)}"
            raise ShapeError(f"{shapes} from axis {self.axis} on")
        return x.reshape(*x.shape, *[1] * missing)

    simplify = expand  # Only the rank of `target` matters, so a constant `x` can be folded.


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
        """Insert an axis before each repeated one, and broadcast along it."""
        spaced: list[Dim] = []
        copies: list[Dim] = []
        for size, count in zip(x.shape, all_known(repeats.type.as_dims()), strict=True):
            plain = count == 1 or size == 1
            spaced += [size] if plain else [1, size]
            copies += [count] if plain else [count, 1]
        shape = self.infer(x.type, repeats.type).shape
        return x.reshape(*spaced).broadcast_to(*copies).reshape(*shape)


class BlockShuffle(Operator):
    """A pixel shuffle. A channel is (block row, block column, depth); CRD has the depth first."""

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
