"""Checks and shape arithmetic that many shape rules share."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from interp.ir.dims import Dim, Shape, at_least, differ, maximum, unknown_dim
from interp.ir.dtypes import BOOL, STRING, Array, DType, dtype_name, is_float
from interp.ir.guards import may_assume, require_at_least, require_equal
from interp.ir.types import TensorType, show_shape
from interp.ops.tensor import Tensor
from interp.support.errors import ShapeError


def checked_axis(axis: int, rank: int, name: str = "axis") -> int:
    """Check `axis`, and return it counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"{name} {axis} is outside [{-rank}, {rank - 1}]")
    return int(axis) % rank


def checked_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    checked = tuple(checked_axis(axis, rank) for axis in axes)
    if len(set(checked)) < len(checked):
        raise ShapeError(f"the axes {list(checked)} name an axis twice")
    return checked


def require_rank(x: TensorType, rank: int, name: str, *, or_more: bool = False) -> None:
    if x.rank < rank or (x.rank > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise ShapeError(f"{name} must have rank {wanted}, but has shape {show_shape(x.shape)}")


def require_shape(x: TensorType, shape: Sequence[Dim], name: str) -> Shape:
    require_rank(x, len(shape), name)
    what = f"the shape of {name}, {show_shape(x.shape)}, and {show_shape(shape)}"
    return tuple(require_equal(a, b, what) for a, b in zip(x.shape, shape, strict=True))


def require_single(x: TensorType, name: str) -> None:
    """Require one element. Exporters write scalars with any rank."""
    require_equal(x.size, 1, f"the number of elements of {name} and 1")


def scalar_dim(x: TensorType, name: str) -> Dim | None:
    """Require a single integer, and return it, or None if it depends on data."""
    require_integer(x, name)
    require_single(x, name)
    return None if x.entries is None else x.as_dims()[0]


def scalar_size(x: TensorType, name: str, *, least: int = 1) -> Dim:
    """Require a single integer of at least `least`, and return it, or else a new symbol."""
    if (size := scalar_dim(x, name)) is None:
        return unknown_dim()
    require_at_least(size, least, name)
    return size


def types_of(*inputs: Array | Tensor | None) -> list[Any]:
    """Return each input's type, or None. An array's type holds its contents."""
    return [
        None if x is None else x.type if isinstance(x, Tensor) else TensorType.of(x) for x in inputs
    ]


def require_float(x: TensorType, name: str = "the input") -> None:
    _require_kind(is_float(x.dtype), x, name, "a float type")


def require_integer(x: TensorType, name: str = "the input") -> None:
    """Require an integer dtype of 8 bits or more. Narrower ones only store quantised numbers."""
    _require_kind(x.dtype.kind in "iu", x, name, "an integer type")


def require_number(x: TensorType, name: str = "the input") -> None:
    _require_kind(x.dtype not in (BOOL, STRING), x, name, "a numeric type")


def require_real(x: TensorType, name: str = "the input") -> None:
    require_number(x, name)
    _require_kind(x.dtype.kind != "c", x, name, "a real type")


def require_dtype(x: TensorType, dtype: DType, name: str = "the input") -> None:
    _require_kind(x.dtype == dtype, x, name, f"the type {dtype_name(dtype)}")


def _require_kind(fits: bool, x: TensorType, name: str, kind: str) -> None:
    if not fits:
        raise ShapeError(f"{name} must have {kind}, but is {dtype_name(x.dtype)}")


def same_dtype(*inputs: TensorType | None) -> DType:
    """Return the one dtype that all given inputs must have."""
    dtypes = list(dict.fromkeys(x.dtype for x in inputs if x is not None))
    if len(dtypes) != 1:
        found = " and ".join(map(dtype_name, dtypes)) or "there are none"
        raise ShapeError(f"the inputs must have one dtype, but {'are ' * bool(dtypes)}{found}")
    return dtypes[0]


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    result: list[Dim] = []
    for column in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        dim: Dim = 1
        for other in column:
            dim = _broadcast_dims(dim, other, shapes)
        result.append(dim)
    return tuple(reversed(result))


def require_broadcasts_to(x: TensorType, shape: Sequence[Dim], name: str) -> None:
    """Require that `x` broadcasts to `shape` without enlarging it."""
    what = f"{name} {show_shape(x.shape)} broadcasts to {show_shape(shape)}, so"
    if x.rank > len(shape):
        raise ShapeError(f"{what} its rank must be at most {len(shape)}")
    for dim, target in zip(reversed(x.shape), reversed(shape), strict=False):
        if differ(dim, 1) or (dim != 1 and may_assume()):
            require_equal(dim, target, f"{what} their sizes")


def _broadcast_dims(a: Dim, b: Dim, shapes: Sequence[Sequence[Dim]]) -> Dim:
    """Broadcast two dims. A plan guards that only a literal 1 is broadcast, to fix its strides."""
    if b in (a, 1):
        return a
    if a == 1:
        return b
    maybe_one = [dim for dim in (a, b) if not differ(dim, 1)]
    if not maybe_one and differ(a, b):
        shown = " with ".join(map(show_shape, shapes))
        raise ShapeError(f"cannot broadcast {shown}: {a} ≠ {b}, and neither is 1", a, b)
    if not maybe_one or may_assume():
        return require_equal(a, b, "sizes that are broadcast together")
    if len(maybe_one) == 1:
        return b if maybe_one[0] == a else a
    return maximum(a, b) if at_least(a, 1) and at_least(b, 1) else unknown_dim()
