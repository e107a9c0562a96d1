"""Operators that give the same elements another shape."""

import numpy as np

from interp.ir.dims import Dim, Expr, at_least, differ, product, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.guards import assume_at_least, may_assume, require_divisible, require_equal
from interp.ir.types import Data, TensorType, Type, Undetermined, show_shape
from interp.ops.gradients import Outputs
from interp.ops.layout.base import Movement, unknown_dims
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import broadcast_shapes, checked_axes, require_integer, require_rank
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


class Reshaping(Movement):
    """Keeps the elements in their order, so the shape rule says all."""

    def eval(self, x: Array, *steering: Array | None) -> Array:
        types = [None if item is None else TensorType.of(item) for item in steering]
        return x.reshape(self.infer(TensorType(x.dtype, x.shape), *types).shape)

    def grad(self, out: Outputs, x: Tensor, *steering: Tensor | None) -> Tensor:
        return out.grad.reshape(*x.shape)

    def simplify(self, x: Tensor, *steering: Tensor | None) -> Tensor | None:
        result = self.infer(x.type, *(None if item is None else item.type for item in steering))
        return x if result == x.type else None


@operator
class Reshape(Reshaping):
    """A size of -1 takes up the rest. One of 0 copies the input's, unless `allowzero`."""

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
class Flatten(Reshaping):
    axis: int = 1

    def infer(self, x: TensorType) -> TensorType:
        if not -x.rank <= self.axis <= x.rank:
            raise ShapeError(f"axis {self.axis} is outside [{-x.rank}, {x.rank}]")
        return x.with_shape([product(x.shape[: self.axis]), product(x.shape[self.axis :])])


@operator
class Squeeze(Reshaping):
    """Drop the given axes of size 1, or all of them."""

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
class Unsqueeze(Reshaping):
    def infer(self, x: TensorType, axes: TensorType) -> TensorType:
        require_integer(axes, "the axes")
        if (chosen := axes.as_ints()) is None:
            return x.with_shape(unknown_dims(x.rank + axes.size))
        rank = x.rank + len(chosen)
        added, dims = checked_axes(chosen, rank), iter(x.shape)
        return x.with_shape(1 if axis in added else next(dims) for axis in range(rank))


@operator
class Transpose(Movement):
    """Axis `i` of the result is axis `perm[i]` of the input. By default they are reversed."""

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
